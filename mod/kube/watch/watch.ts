import type { ObjectChange } from "../../../rules/model/mod.ts";
import type { ApiRequest, Connection } from "../connection.ts";
import { ACCEPT_PROTOBUF, PROTOBUF } from "../envelope.ts";
import type { Message } from "../protobuf.ts";
import { type ApiStatus, statusError } from "../status.ts";
import { type EventParser, jsonEvents, type OnEvent, protobufEvents } from "./event_parser.ts";
import { keyOf, modelOf, pathOf, type Resource } from "./resource.ts";

export { MAX_EVENT_CHARS } from "./event_parser.ts";

export interface Watch {
  readonly version: string;
  readonly seconds: number;
  /** How long it may go on before silence counts against the link. */
  readonly lastsMs: number;
  onAccepted(): void;
  /** Bytes have come, which may be a part of an event. */
  onBytes?(): void;
  /** A bookmark has no change. */
  onEvent(version: string | undefined, change?: ObjectChange): void;
}

/** Follows a collection until the server ends the watch. */
export function watchOnce(connection: Connection, resource: Resource, watch: Watch): Promise<void> {
  const { lastsMs, onAccepted, onBytes } = watch;
  const path = pathOf(resource, {
    watch: "true",
    allowWatchBookmarks: resource.noBookmarks ? undefined : "true",
    resourceVersion: watch.version,
    timeoutSeconds: watch.seconds,
  });
  const request = { what: `watch ${resource.name}`, path, lastsMs, onAccepted, onBytes };
  return streamEvents(connection, request, (type, api) => {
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

/** Throws for an ERROR event, and drops a last one that is cut off. With no `item` it asks for JSON. */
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
    accept: item && ACCEPT_PROTOBUF,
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
