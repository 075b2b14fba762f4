/** Keeps the sink in step with one collection: a list, then watches, over any number of connections. */
import { log } from "../../log/log.ts";
import { describeError } from "../../log/operator_error.ts";
import type { Sink } from "../source.ts";
import type { Connection } from "./connection.ts";
import { BodyError, LinkError, StatusError } from "./failure.ts";
import { listAll, listPage } from "./list.ts";
import { isAbsent, type Resource } from "./resources.ts";
import { backoffMs, pause, type Timing } from "./timing.ts";
import { watchOnce } from "./watch.ts";

const PAGE_SIZE = 500;
/** A server that is starting denies everything until it has read its roles. */
const DENIALS_BEFORE_ABSENT = 6;
const FAILURES_BEFORE_FAILOVER = 3;

export interface FollowerOptions {
  readonly sink: Sink;
  readonly timing: Timing;
  /** When this collection's watches end, as a share of the round. */
  readonly phase: number;
  readonly hasOtherServers: boolean;
  /** Called when `current` turns true. */
  onCurrent(): void;
  /** Called with a failure that concerns this collection alone. */
  onFailure(error: unknown, connection: Connection): void;
}

export class Follower {
  /** Whether changes are arriving as they happen. */
  current = false;
  lastContact?: number;
  error?: string;

  readonly #resource: Resource;
  readonly #options: FollowerOptions;
  /** Where the next watch starts; absent while a list is needed. */
  #version?: string;
  #state: "new" | "listed" | "absent" = "new";
  /** By status code, so that the 429s of a starting server do not delay the list after a 410. */
  readonly #failures = new Map<number | undefined, number>();
  #brokenLists = 0;

  constructor(resource: Resource, options: FollowerOptions) {
    this.#resource = resource;
    this.#options = options;
  }

  get absent(): boolean {
    return this.#state === "absent";
  }

  startOver(): void {
    this.#version = undefined;
  }

  /** Runs until the connection is closed, or throws when it should be. */
  async follow(connection: Connection): Promise<void> {
    let checked = false;
    this.#failures.clear();
    while (!connection.signal.aborted) {
      try {
        if (!checked) await this.#checkHistory(connection);
        checked = true;
        this.#version ??= await this.#list(connection);
        await this.#watch(connection, this.#version);
      } catch (error) {
        if (error instanceof LinkError || connection.signal.aborted) throw error;
        await pause(this.#recover(error, connection), connection.signal);
      }
    }
  }

  /** A cluster restored from a backup would accept a watch from its future, and send nothing. */
  async #checkHistory(connection: Connection): Promise<void> {
    if (!this.#version) return;
    const { resourceVersion } = await listPage(connection, this.#resource, { limit: 1 });
    if (Number(resourceVersion) >= Number(this.#version)) return;
    log.info(`Listing ${this.#resource.name} again: the cluster has gone back to an older state`);
    this.startOver();
  }

  /**
   * The first list comes from the server's cache, for speed. Later ones are consistent reads, which
   * no lagging server can answer with the past. The server gives an answer a minute, which a slow
   * link may not meet, so a list that broke off is tried again in pages.
   */
  async #list(connection: Connection): Promise<string> {
    const query = this.#brokenLists
      ? { limit: PAGE_SIZE }
      : { resourceVersion: this.#state === "new" ? "0" : undefined };
    const { objects, version } = await listAll(connection, this.#resource, query).catch((error) => {
      if (!(error instanceof StatusError) || error.code >= 500) this.#brokenLists++;
      throw error;
    });
    this.#brokenLists = 0;
    this.#state = "listed";
    this.lastContact = Date.now();
    this.#options.sink.replace(this.#resource.kind, objects);
    return version;
  }

  async #watch(connection: Connection, version: string): Promise<void> {
    const { sink, timing } = this.#options;
    const seconds = this.#secondsToPhase();
    const began = performance.now();
    await watchOnce(connection, this.#resource, {
      version,
      seconds,
      graceMs: timing.graceMs,
      onAccepted: () => this.#becomeCurrent(),
      onEvent: (version, change) => {
        // First, so that a change on which the sink throws is not met again and again.
        this.#version = version || this.#version;
        this.lastContact = Date.now();
        if (!change) return;
        sink.change(change);
        if (this.#failures.size) this.#failures.clear();
      },
    });
    if (performance.now() - began > seconds * 500) {
      this.#failures.clear();
      this.lastContact = Date.now();
    } else {
      // A server that is stopping ends each watch at once, and must not be called in a tight loop.
      await pause(this.#backoffMs(this.#count(200), timing.longestRetryMs), connection.signal);
    }
  }

  /** The collections' watches end in turn, so a dead connection shows in a part of the round. */
  #secondsToPhase(): number {
    const { phase, timing: { watchMs } } = this.#options;
    const left = watchMs - (performance.now() + phase * watchMs) % watchMs;
    return Math.max(1, Math.round((left < watchMs / 8 ? left + watchMs : left) / 1000));
  }

  #becomeCurrent(): void {
    this.lastContact = Date.now();
    this.error = undefined;
    if (this.current) return;
    this.current = true;
    this.#options.onCurrent();
  }

  /** How long to wait before the next attempt. */
  #recover(error: unknown, connection: Connection): number {
    const { timing, hasOtherServers } = this.#options;
    const code = error instanceof StatusError ? error.code : undefined;
    const failures = this.#count(code);

    if (isAbsent(this.#resource, error)) return this.#doWithout(error, failures);
    this.current = false;
    if (code === 410 || error instanceof BodyError) this.startOver();
    if (code === 410) {
      log.debug(`Listing ${this.#resource.name} again: the server no longer has our version`);
      return failures === 1 ? 0 : this.#backoffMs(failures, timing.longestRefusalMs);
    }
    if (hasOtherServers && failures >= FAILURES_BEFORE_FAILOVER && code && code >= 429) throw error;

    this.error = describeError(error);
    this.#options.onFailure(error, connection);
    const longestMs = code && code >= 429 ? timing.longestRetryMs : timing.longestRefusalMs;
    const askedMs = error instanceof StatusError ? error.retryAfterMs : 0;
    return askedMs + this.#backoffMs(failures, longestMs);
  }

  #doWithout(error: unknown, denials: number): number {
    const { sink, timing } = this.#options;
    if (this.#state === "new" || !this.absent && denials >= DENIALS_BEFORE_ABSENT) {
      log.info("Running without ServiceCIDRs, so unallocated Service addresses are not dropped", {
        cause: (error as Error).message,
      });
      this.#state = "absent";
      this.startOver();
      sink.replace(this.#resource.kind, []);
    }
    this.#becomeCurrent();
    return this.#backoffMs(denials, timing.longestAbsenceMs);
  }

  #count(code: number | undefined): number {
    const count = (this.#failures.get(code) ?? 0) + 1;
    this.#failures.set(code, count);
    return count;
  }

  #backoffMs(failures: number, longestMs: number): number {
    return backoffMs(failures, this.#options.timing.firstRetryMs, longestMs);
  }
}
