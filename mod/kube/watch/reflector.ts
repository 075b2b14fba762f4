/** Keeps the sink in step with one collection: a list, then watches, over any number of connections. */
import { sleep } from "../../async/mod.ts";
import { describeError, log, OperatorError } from "../../log/mod.ts";
import type { Connection } from "../connection.ts";
import { BodyError, LinkError, SilenceError, StatusError, unanswered } from "../failure.ts";
import { backoffMs, type Timing } from "../timing.ts";
import { Audit } from "./audit.ts";
import { Backlog, CATCH_UP_WATCH_SECONDS } from "./backlog.ts";
import { Freshness } from "./freshness.ts";
import { listAll } from "./list.ts";
import { isAbsent, type Resource, type Sink } from "./resource.ts";
import { watchOnce } from "./watch.ts";

const PAGE_SIZE = 500;
/** A server that is starting denies everything until it has read its roles. */
const DENIALS_BEFORE_ABSENT = 6;
const FAILURES_BEFORE_FAILOVER = 3;
const EMPTY_WATCHES_BEFORE_BEHIND = 3;
/** YurtHub keeps only the last page of a list, and would offer that as the whole when offline. */
const YURTHUB = /:(10261|10268)$/;

export interface ReflectorOptions {
  readonly sink: Sink;
  readonly timing: Timing;
  /** When this collection's watches end, as a share of the round. */
  readonly phase: number;
  readonly hasOtherServers: boolean;
  /** How long the round of watches is to be. */
  roundMs(): number;
  /** Called when the server has accepted a watch, perhaps on a new socket. */
  onWatching(): void;
  /** Called when `current` turns true. */
  onCurrent(): void;
  onBookmark?(): void;
  /** Called when the server has ended a watch that was due to end at `dueAt`. */
  onWatchEnded?(dueAt: number, connection: Connection): void;
  /** Called with a failure that concerns this collection alone. */
  onFailure(error: unknown, connection: Connection): void;
}

export class Reflector {
  /** Whether changes are arriving as they happen. */
  current = false;
  lastContact?: number;
  error?: string;
  readonly freshness = new Freshness();

  /** Where the next watch starts; absent while a list is needed. */
  version?: string;
  #state: "new" | "listed" | "absent" = "new";
  /** By status code, so that the 429s of a starting server do not delay the list after a 410. */
  readonly #failures = new Map<number | undefined, number>();
  #brokenLists = 0;
  /** Those in a row that were accepted, and ended at once with no event. */
  #emptyWatches = 0;
  readonly #audit: Audit;
  /** Set from a loss of contact until all that was missed has come. */
  #backlog?: Backlog;
  /** Lets the sink go on, which waits so that all kinds catch up as one. */
  #resume?: () => void;
  #isStopped = false;

  constructor(readonly resource: Resource, private readonly options: ReflectorOptions) {
    this.#audit = new Audit(options.timing);
  }

  get absent(): boolean {
    return this.#state === "absent";
  }

  get isNew(): boolean {
    return this.#state === "new";
  }

  /** More than a routine break: what happens from now until it is current was missed. */
  loseContact(): void {
    if (this.#state === "listed") (this.#backlog ??= new Backlog()).reconnected();
  }

  /** `follow` returns once the request under way has ended. */
  stop(): void {
    this.#isStopped = true;
    this.#resume?.();
  }

  startOver(): void {
    this.version = undefined;
  }

  /** The others have waited long enough for this one. */
  letOthersGoOn(): void {
    if (this.current) return;
    this.#resume?.();
    const { sink, timing } = this.options;
    const { kind, name } = this.resource;
    this.error ??= describeError(unanswered(`follow ${name}`, timing.extrasMs));
    if (this.#state !== "new") return;
    log.warn(`Going on without ${name}, which are still being asked for`);
    sink.goOnWithout?.(kind);
  }

  /** Runs until the connection is closed, or throws when it should be. */
  async follow(connection: Connection, clusterVersion?: number): Promise<void> {
    this.#failures.clear();
    this.#emptyWatches = 0;
    this.error = undefined;
    if (this.version) this.#audit.plan();
    this.#backlog?.reconnected(clusterVersion);
    this.#resume = this.#backlog && this.options.sink.pause?.();
    await this.#listAndWatch(connection).finally(this.#resume);
  }

  async #listAndWatch(connection: Connection): Promise<void> {
    while (!connection.signal.aborted && !this.#isStopped) {
      try {
        if (!this.version || this.#audit.takeIfDue()) this.version = await this.#list(connection);
        await this.#watch(connection, this.version);
      } catch (error) {
        const endsAll = this.resource.essential ? LinkError : SilenceError;
        if (error instanceof endsAll || connection.signal.aborted) throw error;
        await sleep(this.#recover(error, connection), connection.signal);
      }
    }
  }

  /**
   * The first list comes from the server's cache, for speed. Later ones are consistent reads, which
   * no lagging server can answer with the past. The server gives an answer a minute, which a slow
   * link may not meet, so a list that broke off is tried again in pages.
   */
  async #list(connection: Connection): Promise<string> {
    const query = this.#brokenLists && !YURTHUB.test(connection.server)
      ? { limit: PAGE_SIZE }
      : { resourceVersion: this.#state === "new" ? "0" : undefined };
    const askedAt = performance.now();
    const { objects, version } = await listAll(connection, this.resource, query).catch((error) => {
      if (!(error instanceof StatusError) || error.code >= 500) this.#brokenLists++;
      throw error;
    });
    this.#brokenLists = this.#emptyWatches = 0;
    this.#audit.listed();
    this.freshness.listed(version, askedAt);
    this.#state = "listed";
    this.lastContact = Date.now();
    this.#backlog?.changes.clear();
    this.#passOnBacklog();
    this.options.sink.replace(this.resource.kind, objects);
    return version;
  }

  async #watch(connection: Connection, version: string): Promise<void> {
    const { sink, timing } = this.options;
    const seconds = this.#backlog ? CATCH_UP_WATCH_SECONDS : this.#secondsToWatch();
    const began = performance.now();
    let proving: ReturnType<typeof setTimeout> | undefined;
    const ended = new AbortController();
    const proven = (): void => {
      this.#emptyWatches = 0;
      this.#becomeCurrent();
    };
    await watchOnce(connection, this.resource, {
      version,
      seconds,
      lastsMs: this.#backlog ? timing.watchMs : seconds * 1000,
      onBytes: () => this.freshness.heard(),
      onAccepted: () => {
        this.freshness.heard();
        this.options.onWatching();
        this.#outwait(connection, ended.signal).catch((error) => connection.close(error));
        if (!this.#emptyWatches++) this.#becomeCurrent();
        proving = setTimeout(proven, timing.provingMs);
      },
      onEvent: (version, change) => {
        // First, so that a change on which the sink throws is not met again and again.
        this.version = version || this.version;
        this.freshness.reached(version);
        const backlog = this.#backlog;
        if (backlog?.take(version, change)) this.#passOnBacklog();
        proven();
        if (!change) return this.options.onBookmark?.();
        if (!backlog) sink.change(change);
        if (this.#failures.size) this.#failures.clear();
      },
    }).then(() => {
      const dueAt = began + seconds * 1000;
      if (performance.now() >= dueAt) this.options.onWatchEnded?.(dueAt, connection);
    }).finally(() => {
      this.freshness.watchEnded();
      clearTimeout(proving);
      ended.abort();
    });
    const lasted = performance.now() - began > Math.min(seconds * 1000, timing.watchMs) / 2;
    if (this.#backlog?.watchEnded(lasted)) this.#passOnBacklog();
    if (this.#emptyWatches >= EMPTY_WATCHES_BEFORE_BEHIND) {
      this.#passOnBacklog();
      const message = `Cannot watch ${this.resource.name}: every watch ends at once`;
      const fix = "Check the API server, and that no proxy before it cuts long requests";
      this.#fallBehind(new OperatorError(message, { fix }), connection);
    }
    if (lasted) {
      this.#failures.clear();
      this.lastContact = Date.now();
    } else {
      // A server that is stopping ends each watch at once, and must not be called in a tight loop.
      await sleep(this.#backoffMs(this.#count(200), timing.longestRetryMs), connection.signal);
    }
  }

  /** The collections' watches end in turn, so a dead connection shows in a part of the round. */
  #secondsToWatch(): number {
    const [now, roundMs] = [performance.now(), this.options.roundMs()];
    const left = roundMs - (now + this.options.phase * roundMs) % roundMs;
    const toPhase = Math.round((left < roundMs / 8 ? left + roundMs : left) / 1000);
    return Math.max(1, Math.min(toPhase, Math.ceil((this.#audit.dueAt - now) / 1000)));
  }

  async #outwait(connection: Connection, ended: AbortSignal): Promise<void> {
    const began = performance.now();
    if (!await this.#backlog?.outwait(connection, this.options.timing.graceMs, ended)) return;
    this.freshness.provenAt(began);
    this.#passOnBacklog();
    this.#becomeCurrent();
  }

  #passOnBacklog(): void {
    const { sink } = this.options;
    const backlog = this.#backlog;
    this.#backlog = undefined;
    if (backlog) sink.missed?.();
    for (const change of backlog?.changes.values() ?? []) sink.change(change);
  }

  #becomeCurrent(): void {
    if (this.#backlog) return;
    this.#resume?.();
    this.lastContact = Date.now();
    this.error = undefined;
    if (this.current) return;
    this.current = true;
    this.options.onCurrent();
  }

  #fallBehind(error: unknown, connection: Connection): void {
    // One failure may be a server's restart, and the next attempt finds it well.
    if (this.error !== undefined) this.loseContact();
    this.#resume?.();
    this.current = false;
    this.error = describeError(error);
    this.options.onFailure(error, connection);
  }

  /** How long to wait before the next attempt. */
  #recover(error: unknown, connection: Connection): number {
    const { timing, hasOtherServers } = this.options;
    const code = error instanceof StatusError ? error.code : undefined;
    const failures = this.#count(code);

    if (isAbsent(this.resource, error)) return this.#doWithout(error, failures);
    this.current = false;
    if (code === 410 || error instanceof BodyError) this.startOver();
    if (code === 410) {
      log.debug(`Listing ${this.resource.name} again: the server no longer has our version`);
      return failures === 1 ? 0 : this.#backoffMs(failures, timing.longestRefusalMs);
    }
    const isServerFault = code === undefined ? !(error instanceof BodyError) : code >= 429;
    const mayFailOver = hasOtherServers && this.resource.essential && isServerFault;
    if (mayFailOver && failures >= FAILURES_BEFORE_FAILOVER) throw error;

    // A proxy in between stays connected while the server behind it is restored.
    if (isServerFault && this.version) this.#audit.plan();
    this.#fallBehind(error, connection);
    const longestMs = isServerFault ? timing.longestRetryMs : timing.longestRefusalMs;
    const askedMs = error instanceof StatusError ? error.retryAfterMs : 0;
    if (askedMs > timing.routineMs) this.loseContact();
    return askedMs + this.#backoffMs(failures, longestMs);
  }

  #doWithout(error: unknown, denials: number): number {
    const { sink, timing } = this.options;
    if (this.#state === "new" || !this.absent && denials >= DENIALS_BEFORE_ABSENT) {
      log.info("Running without ServiceCIDRs, so unallocated Service addresses are not dropped", {
        cause: (error as Error).message,
      });
      this.#state = "absent";
      this.startOver();
      sink.replace(this.resource.kind, []);
    }
    if (this.absent) this.#backlog = undefined;
    this.#passOnBacklog();
    this.#becomeCurrent();
    return this.#backoffMs(denials, timing.longestAbsenceMs);
  }

  #count(code: number | undefined): number {
    const count = (this.#failures.get(code) ?? 0) + 1;
    this.#failures.set(code, count);
    return count;
  }

  #backoffMs(failures: number, longestMs: number): number {
    return backoffMs(failures, this.options.timing.firstRetryMs, longestMs);
  }
}
