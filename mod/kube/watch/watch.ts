/** Makes one watch request, and parses its events from protobuf frames or lines of JSON. */
import type { KubernetesObject } from "@kubernetes/client-node";
import type { ObjectChange } from "../../../rules/model/mod.ts";
import type { ApiRequest, Connection } from "../connection.ts";
import { BodyError } from "../failure.ts";
import { parseJson } from "../json.ts";
import {
  ACCEPT_PROTOBUF,
  MAGIC_BYTES,
  type Message,
  message,
  PROTOBUF,
  Reader,
  STATUS,
} from "../protobuf.ts";
import { type ApiStatus, statusError } from "../status.ts";
import { keyOf, modelOf, pathOf, type Query, type Resource } from "./resource.ts";

/** This is ten times etcd's default limit on an object. For protobuf it counts bytes. */
export const MAX_EVENT_CHARS = 16 * 1024 * 1024;

const LENGTH_BYTES = 4;
const WRAPPED = message({ 1: ["raw", "bytes"] });
const EVENT = message({ 1: ["type", "string"], 2: ["object", WRAPPED] });
const ENVELOPE = message({ 2: ["raw", "bytes"] });

const ACCEPT_TABLE = "application/json;as=Table;v=v1;g=meta.k8s.io, application/json";

export type OnEvent = (type: string, object: KubernetesObject) => void;

/** Takes the response as it arrives, and keeps no reference to `bytes`. */
type EventParser = (bytes: Uint8Array) => void;

export interface Watch {
  readonly version: string;
  readonly seconds: number;
  /** How long the watch may be silent before that counts against the connection. */
  readonly lastsMs: number;
  readonly signal?: AbortSignal;
  onAccepted(): void;
  /** Called whenever bytes arrive, even if they are only part of an event. */
  onBytes?(): void;
  /** For a bookmark, `change` is undefined. */
  onEvent(version: string | undefined, change?: ObjectChange): void;
}

/** Watches a collection until the server ends the watch. */
export function watchOnce(connection: Connection, resource: Resource, watch: Watch): Promise<void> {
  return streamEvents(connection, requestFor(resource, watch), (type, api) => {
    const version = api.metadata?.resourceVersion;
    if (type !== "ADDED" && type !== "MODIFIED" && type !== "DELETED") {
      return watch.onEvent(version);
    }
    const object = type === "DELETED" ? undefined : modelOf(resource, api);
    const key = keyOf(resource, api);
    watch.onEvent(version, {
      kind: resource.kind,
      key,
      object,
      version: Number(version) || undefined,
    });
  }, resource.message);
}

/**
 * Watches a collection as table rows. One that `resource.rows` skips counts as a bookmark. At any
 * other, or at an object from a server that has no tables, this calls `end`.
 */
export function watchRows(
  connection: Connection,
  resource: Resource,
  watch: Watch,
  end: () => void,
): Promise<void> {
  const request = requestFor(resource, watch, { includeObject: "None" });
  return streamEvents(connection, { ...request, accept: ACCEPT_TABLE }, (type, table) => {
    if (watch.signal?.aborted) return;
    const cells = type === "MODIFIED" && (table as Table).rows?.[0]?.cells;
    const version = table.metadata?.resourceVersion;
    if (resource.rows!.skips(Array.isArray(cells) ? cells : [], Number(version) || undefined)) {
      watch.onEvent(version);
    } else end();
  });
}

interface Table {
  readonly rows?: readonly { readonly cells?: unknown }[];
}

function requestFor(resource: Resource, watch: Watch, query: Query = {}): ApiRequest {
  const { lastsMs, signal, onAccepted, onBytes } = watch;
  const path = pathOf(resource, {
    watch: "true",
    allowWatchBookmarks: resource.noBookmarks ? undefined : "true",
    resourceVersion: watch.version,
    timeoutSeconds: watch.seconds,
    ...query,
  });
  return { what: `watch ${resource.name}`, path, lastsMs, signal, onAccepted, onBytes };
}

/**
 * Throws on an ERROR event, and drops a final event that is cut off. Without `item`, which
 * describes the protobuf message, it asks for JSON.
 */
export function streamEvents(
  connection: Connection,
  request: ApiRequest,
  onEvent: OnEvent,
  item?: Message,
): Promise<void> {
  const { what } = request;
  const take: OnEvent = (type, object) => {
    if (type === "ERROR") throw statusError(what, object as ApiStatus);
    onEvent(type, object);
  };
  let parse: EventParser;
  return connection.request({
    ...request,
    accept: item ? ACCEPT_PROTOBUF : request.accept,
    onAccepted(type): void {
      const isProtobuf = item && type?.startsWith(PROTOBUF);
      parse = isProtobuf ? protobufEvents(what, item, take) : jsonEvents(what, take);
      request.onAccepted?.(type);
    },
    onBytes(bytes): void {
      request.onBytes?.(bytes);
      parse(bytes);
    },
  });
}

function jsonEvents(what: string, onEvent: OnEvent): EventParser {
  const decoder = new TextDecoder();
  let partial = "";

  function extend(text: string): string {
    if (partial.length + text.length > MAX_EVENT_CHARS) throw tooLarge(what);
    return partial + text;
  }

  return (bytes) => {
    const text = decoder.decode(bytes, { stream: true });
    let start = 0;
    for (let end; (end = text.indexOf("\n", start)) >= 0; start = end + 1) {
      const line = extend(text.slice(start, end));
      const event = parseJson(line) as { type?: string; object?: KubernetesObject } | undefined;
      if (event?.type && event.object) onEvent(event.type, event.object);
      else if (line.trim()) throw noEvent(what);
      partial = "";
    }
    partial = extend(text.slice(start));
  };
}

/** Each frame is a length and an event. The event's object is in an envelope, as a list is. */
export function protobufEvents(what: string, item: Message, onEvent: OnEvent): EventParser {
  const reader = new Reader();
  const header = new Uint8Array(LENGTH_BYTES);
  /** The buffer being filled: the header, or a frame that did not arrive in one piece. */
  let partial = header;
  let filled = 0;

  function decode(frame: Uint8Array): Parameters<OnEvent> {
    try {
      const { type, object } = reader.whole(frame, EVENT) as { type?: string; object?: Raw };
      const { raw } = (object?.raw ? reader.whole(object.raw, ENVELOPE, MAGIC_BYTES) : {}) as Raw;
      if (type && raw) return [type, reader.whole(raw, type === "ERROR" ? STATUS : item)];
    } catch (error) {
      if (!(error instanceof RangeError)) throw error;
    }
    throw noEvent(what);
  }

  return (bytes) => {
    for (let at = 0; at < bytes.length;) {
      const piece = bytes.subarray(at, at + partial.length - filled);
      partial.set(piece, filled);
      at += piece.length;
      if ((filled += piece.length) < partial.length) return;
      filled = 0;
      let frame: Uint8Array = partial;
      if (partial === header) {
        const length = header.reduce((sum, byte) => sum * 256 + byte);
        if (length > MAX_EVENT_CHARS) throw tooLarge(what);
        if (at + length > bytes.length) {
          partial = new Uint8Array(length);
          continue;
        }
        frame = bytes.subarray(at, at += length);
      }
      partial = header;
      onEvent(...decode(frame));
    }
  };
}

interface Raw {
  readonly raw?: Uint8Array;
}

function tooLarge(what: string): BodyError {
  return new BodyError(`Cannot ${what}: an event is over the limit of 16 MiB`);
}

function noEvent(what: string): BodyError {
  return new BodyError(`Cannot ${what}: part of the response is not an event`);
}
