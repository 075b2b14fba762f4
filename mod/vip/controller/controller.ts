/**
 * The controller's loop, which watches Services and runs a round of allocation after each change.
 * The build puts this module and its imports in a separate file, which the agent never loads.
 */
import type { V1Service, Watch } from "@kubernetes/client-node";
import { ListWatch } from "@kubernetes/client-node/dist/cache.js";
import { mattersToPools, type Plan } from "../../../rules/vip/pools/mod.ts";
import { sleep } from "../../async/mod.ts";
import { Credentials } from "../../kube/credentials/credentials.ts";
import type { Access } from "../../kube/credentials/types.ts";
import { Dialer } from "../../kube/dialer.ts";
import { EventPoster } from "../../kube/events.ts";
import { backoffMs, TIMING } from "../../kube/timing.ts";
import { streamEvents } from "../../kube/watch/watch.ts";
import { describeError, log } from "../../log/mod.ts";
import type { ControllerSettings } from "../settings.ts";
import { Api, SERVICES_PATH, withControllerFix } from "./api.ts";
import { runRound } from "./round.ts";

export { logThrough } from "../../log/mod.ts";

/** The ConfigMap is not watched, so only a periodic round notices that it was deleted. */
const RESYNC_MS = 60_000;
/** Events expire after an hour, so a denial that still applies is posted again. */
const REPOST_MS = 1_800_000;
/** Without this cap, the informer waits up to 30 s after watches in which nothing happened. */
const LONGEST_PAUSE_MS = 1000;

/** Allocates VIPs to LoadBalancer Services until `signal` aborts. It retries every failure. */
export async function runController(
  access: Access,
  settings: ControllerSettings,
  instance: string,
  signal: AbortSignal,
): Promise<void> {
  const [credentials, dialer] = [new Credentials(access), new Dialer(TIMING)];
  const controller = new Controller(settings, instance);
  for (let attempt = 0; !signal.aborted; attempt++) {
    const server = access.servers[attempt % access.servers.length];
    try {
      const connection = await dialer.connect(server, credentials, signal);
      const close = (): void => connection.close();
      signal.addEventListener("abort", close);
      await controller.serve(new Api(connection, settings.namespace)).finally(() => {
        signal.removeEventListener("abort", close);
        close();
      });
    } catch (error) {
      if (!signal.aborted) await sleep(controller.failed(error), signal);
    }
  }
  dialer.close();
}

class Controller {
  readonly #events: EventPoster;
  /** When each denial was last posted. */
  #postedAt = new Map<string, number>();
  #failures = 0;
  #lastFailure?: string;

  constructor(private readonly settings: ControllerSettings, instance: string) {
    this.#events = new EventPoster(instance, TIMING, "AssignAddress");
  }

  /** Runs until the informer or the connection fails. */
  async serve(api: Api): Promise<never> {
    const informer = serviceInformer(api);
    const broken = new AbortController();
    let changed = new AbortController();
    const wake = (): void => changed.abort();
    /** The UIDs in the last round. A Service that stops being a LoadBalancer has a VIP to free. */
    let followed = new Set<string | undefined>();
    informer.on("change", (service: V1Service) => {
      if (mattersToPools(service) || followed.has(service.metadata?.uid)) wake();
    });
    informer.on("error", (error) => broken.abort(error));
    broken.signal.addEventListener("abort", wake);
    await informer.start();
    broken.signal.throwIfAborted();
    this.#events.use(api.connection);
    log.info("Allocating VIPs", { server: api.connection.server, pools: this.settings.pools });

    const cached = (): V1Service[] => {
      const services = informer.list().filter(mattersToPools);
      followed = new Set(services.map(({ metadata }) => metadata?.uid));
      return services;
    };
    while (true) {
      changed = new AbortController();
      const { denials, failure } = await runRound(api, cached, this.settings);
      this.#post(denials);
      if (!failure) [this.#failures, this.#lastFailure] = [0, undefined];
      await sleep(failure ? this.failed(failure) : RESYNC_MS, changed.signal);
      broken.signal.throwIfAborted();
    }
  }

  /** Logs the failure unless it is a repeat, and returns how long to wait before the next try. */
  failed(error: unknown): number {
    const message = describeError(error);
    if (message !== this.#lastFailure) {
      log.error(`${message}. Services keep their VIPs meanwhile`);
    }
    this.#lastFailure = message;
    return backoffMs(++this.#failures, TIMING.firstRetryMs, TIMING.longestRetryMs);
  }

  #post(denials: Plan["denials"]): void {
    const [postedAt, now] = [this.#postedAt, performance.now()];
    this.#postedAt = new Map();
    for (const [{ key: service, uid }, { reason, message }] of denials) {
      const id = `${uid} ${message}`;
      const isDue = now - (postedAt.get(id) ?? -Infinity) >= REPOST_MS;
      this.#postedAt.set(id, isDue ? now : postedAt.get(id)!);
      if (!isDue) continue;
      log.warn(message, { service, reason });
      this.#events.add({ service, reason, message }, uid);
    }
  }
}

/**
 * The Kubernetes client's informer, running over our own connection. The client's own connection
 * uses node:tls, which alone does not verify the server: see `verified_tls.ts`. The caller starts
 * the informer, which reports an error when the connection closes.
 */
function serviceInformer(api: Api): ListWatch<V1Service> {
  const watch: Watch["watch"] = (path, { resourceVersion }, onEvent, done) => {
    const query = new URLSearchParams({
      watch: "true",
      allowWatchBookmarks: "true",
      resourceVersion: String(resourceVersion),
      timeoutSeconds: String(TIMING.watchMs / 1000),
    });
    const request = { what: "watch services", path: `${path}?${query}`, lastsMs: TIMING.watchMs };
    streamEvents(api.connection, request, onEvent)
      .then(() => done(null), (error) => done(withControllerFix(error)));
    // The informer aborts only a watch that has ended.
    return Promise.resolve(new AbortController());
  };
  const delayFn = (ms: number): Promise<void> => sleep(Math.min(ms, LONGEST_PAUSE_MS));
  const list = (): ReturnType<Api["listServices"]> => api.listServices();
  return new ListWatch(SERVICES_PATH, { watch } as Watch, list, false, undefined, undefined, {
    delayFn,
  });
}
