/**
 * The Kubernetes client's informer, over our own connection. The client's own goes through
 * node:tls, which alone does not verify a server: see `verified_tls.ts`.
 */
import type { V1Service, Watch } from "@kubernetes/client-node";
import { ListWatch } from "@kubernetes/client-node/dist/cache.js";
import { sleep } from "../async/mod.ts";
import { TIMING } from "../sources/cluster/timing.ts";
import { streamEvents } from "../sources/cluster/watch.ts";
import { type Api, SERVICES_PATH, withOwnMend } from "./api.ts";

/** The informer would wait up to 30 s after watches in which nothing happened. */
const LONGEST_PAUSE_MS = 1000;

export type ServiceInformer = ListWatch<V1Service>;

/** It is yet to be started, and reports an error when the connection is closed. */
export function serviceInformer(api: Api): ServiceInformer {
  const watch: Watch["watch"] = (path, { resourceVersion }, onEvent, done) => {
    const query = new URLSearchParams({
      watch: "true",
      allowWatchBookmarks: "true",
      resourceVersion: String(resourceVersion),
      timeoutSeconds: String(TIMING.watchMs / 1000),
    });
    const request = { what: "watch services", path: `${path}?${query}`, lastsMs: TIMING.watchMs };
    streamEvents(api.connection, request, onEvent)
      .then(() => done(null), (error) => done(withOwnMend(error)));
    // The informer aborts only a watch that has ended.
    return Promise.resolve(new AbortController());
  };
  const delayFn = (ms: number): Promise<void> => sleep(Math.min(ms, LONGEST_PAUSE_MS));
  const list = (): ReturnType<Api["listServices"]> => api.listServices();
  return new ListWatch(SERVICES_PATH, { watch } as Watch, list, false, undefined, undefined, {
    delayFn,
  });
}
