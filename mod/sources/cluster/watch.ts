import type { KubernetesObject } from "@kubernetes/client-node";
import type { ObjectChange } from "../../../rules/model/mod.ts";
import type { ApiRequest, Connection } from "./connection.ts";
import { BodyError } from "./failure.ts";
import { parseJson } from "./json.ts";
import { type ApiStatus, statusError } from "./refusal.ts";
import { keyOf, modelOf, pathOf, type Resource } from "./resources.ts";

/** Ten times the largest object that etcd stores by default. */
export const MAX_EVENT_CHARS = 16 * 1024 * 1024;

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
    allowWatchBookmarks: "true",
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
  });
}

/** Throws for an ERROR event. A last line that is cut off is dropped. */
export function streamEvents(
  connection: Connection,
  request: ApiRequest,
  onEvent: (type: string, object: KubernetesObject) => void,
): Promise<void> {
  const { what } = request;
  const decoder = new TextDecoder();
  let partial = "";

  function extend(text: string): string {
    if (partial.length + text.length <= MAX_EVENT_CHARS) return partial + text;
    throw new BodyError(`Cannot ${what}: an event is over the limit of 16 MiB`);
  }

  function onLine(line: string): void {
    const event = parseJson(line) as { type?: string; object?: KubernetesObject } | undefined;
    if (!event?.type || !event.object) {
      if (!line.trim()) return;
      throw new BodyError(`Cannot ${what}: a line of the answer is not an event`);
    }
    if (event.type === "ERROR") throw statusError(what, event.object as ApiStatus);
    onEvent(event.type, event.object);
  }

  return connection.request({
    ...request,
    onBytes(bytes): void {
      request.onBytes?.(bytes);
      const text = decoder.decode(bytes, { stream: true });
      let start = 0;
      for (let end; (end = text.indexOf("\n", start)) >= 0; start = end + 1) {
        onLine(extend(text.slice(start, end)));
        partial = "";
      }
      partial = extend(text.slice(start));
    },
  });
}
