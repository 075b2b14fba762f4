/** The cluster as a source: one connection at a time, replaced for ever as each one fails. */
import {
  type ClusterObject,
  distinct,
  type Node,
  type Problem,
  sameCluster,
  sameJson,
} from "../../../rules/model/mod.ts";
import { attempt, sleep } from "../../async/mod.ts";
import type { ClusterSettings } from "../../config/settings.ts";
import type { Connection } from "../../kube/connection.ts";
import type { Access } from "../../kube/credentials/access.ts";
import { Credentials, type Lifetimes, lifetimesOf } from "../../kube/credentials/credentials.ts";
import { identityOf } from "../../kube/credentials/identity.ts";
import { readAccess } from "../../kube/credentials/read_access.ts";
import { Dialer } from "../../kube/dialer.ts";
import { EventPoster } from "../../kube/events.ts";
import { SilenceError } from "../../kube/failure.ts";
import { Heartbeat } from "../../kube/heartbeat.ts";
import { backoffMs, METERED, TIMING, type Timing } from "../../kube/timing.ts";
import { listAll } from "../../kube/watch/list.ts";
import { Reflector } from "../../kube/watch/reflector.ts";
import type { Resource, Sink } from "../../kube/watch/resource.ts";
import { describeError, log } from "../../log/mod.ts";
import type { NodesByName, Source, SourceStatus } from "../source.ts";
import { StateAge } from "./age.ts";
import { LinkLog } from "./link_log.ts";
import { listOnce } from "./list_once.ts";
import { PeerNodes } from "./peer_nodes.ts";
import { nodeNamed, resourcesOf } from "./resources.ts";

/** Between the turns of the other watches. */
const NEIGHBOURS_PHASE = 1 / 8;
const REMOTE_PLAIN_HTTP = /^http:\/\/(?!(localhost|127\.[\d.]+|\[::1\])([:/]|$))/;

/** Throws an OperatorError of status 2 for a bad kubeconfig. Connects only once it is used. */
export function openCluster(
  settings: ClusterSettings,
  nodeName: string,
  timing: Partial<Timing> = {},
): Source {
  const { auditPeriodMs = TIMING.auditPeriodMs } = settings;
  // A caller that shortens the watches wants silence found as soon, by whichever means.
  const { watchMs } = timing;
  const pace = watchMs ? { pingMs: watchMs, longWatchMs: watchMs } : settings.metered && METERED;
  return new ClusterSource(settings, nodeName, {
    ...TIMING,
    ...pace,
    auditPeriodMs,
    ...timing,
  });
}

class ClusterSource implements Source {
  readonly nodes: NodesByName = {
    find: (name) => this.#findNode(name),
    follow: (names) => {
      this.#peers = names;
      this.#neighbours?.followPeers(names);
    },
    heartbeat: (name) => this.#neighbours?.heartbeat(name),
  };
  readonly #resources: readonly Resource[];
  readonly #events: EventPoster;
  readonly #log = new LinkLog();
  #credentials: Credentials;
  #ownReflectors: readonly Reflector[] = [];
  #neighbours?: PeerNodes;
  #peers: readonly string[] = [];
  #sink?: Sink;
  /** The one that is being followed, or was last. */
  #connection?: Connection;
  #age?: StateAge;
  #heartbeat?: Heartbeat;
  /** Sets a new reflector going, on the connection that is being followed. */
  #join?: (reflector: Reflector) => void;
  #serverIndex = 0;
  #error?: string;
  /** When the present connection first brought everything up to date. */
  #currentSince?: number;
  #lostAt?: number;
  #extrasTimer?: ReturnType<typeof setTimeout>;

  constructor(
    private readonly settings: ClusterSettings,
    private readonly nodeName: string,
    private readonly timing: Timing,
  ) {
    this.#resources = resourcesOf(nodeName, settings.serviceSelector);
    this.#events = new EventPoster(nodeName, timing);
    this.#credentials = new Credentials(readAccess(settings));
  }

  async watch(sink: Sink, signal: AbortSignal): Promise<void> {
    warnOfUnverifiedServers(this.#credentials.access);
    const { firstRetryMs, longestRetryMs } = this.timing;
    this.#makeReflectors(sink);
    const dialer = new Dialer(this.timing);
    for (let failures = 0; !signal.aborted;) {
      const began = performance.now();
      const error = await this.#follow(dialer, signal);
      if (signal.aborted) break;

      const lasted = performance.now() - (this.#currentSince ?? Infinity) > longestRetryMs;
      if (this.#currentSince === undefined || error instanceof SilenceError) this.#loseContact();
      else this.#lostAt = Date.now();
      this.#currentSince = undefined;
      failures = lasted ? 1 : failures + 1;
      if (lasted) this.#log.newOutage();
      this.#error = describeError(error);
      this.#log.failed(error);
      sink.statusChanged?.();
      this.#serverIndex++;
      const rounds = failures / this.#servers.length;
      if (Number.isInteger(rounds)) {
        // An attempt that timed out has been a wait already.
        const spentMs = lasted ? 0 : performance.now() - began;
        await sleep(backoffMs(rounds, firstRetryMs, longestRetryMs) - spentMs, signal);
      }
      this.#rereadAccess();
    }
    this.#neighbours?.close();
    dialer.close();
  }

  list(): Promise<ClusterObject[]> {
    return listOnce(this.#credentials, this.settings, this.nodeName, this.timing);
  }

  status(): SourceStatus {
    const connected = this.#connected;
    const contacts = this.#reflectors
      .filter(({ absent, resource }) => connected ? !absent : resource.essential)
      .map(({ lastContact }) => lastContact ?? 0);
    // While one connection carries them all, a sign of life on any watch speaks for the others.
    const lastContact = connected ? Math.max(...contacts) : Math.min(...contacts);
    return {
      type: "cluster",
      location: this.#server,
      connected,
      behind: distinct(
        this.#reflectors.filter(({ current }) => !current).map(({ resource }) => resource.kind),
      ),
      lastContact: contacts.length && lastContact ? lastContact : undefined,
      lostAt: this.#lostAt,
      currentAt: this.#age?.currentAt,
      proofPeriodMs: this.#heartbeat?.gapMs,
      error: this.#error ?? this.#reflectors.find(({ error }) => error)?.error,
    };
  }

  /** Read anew, since a connection that lasts goes on with what has been replaced on disk. */
  lifetimes(): Lifetimes | undefined {
    const secrets = attempt(() => new Credentials(readAccess(this.settings)).stored()) ??
      attempt(() => this.#credentials.stored());
    return secrets && lifetimesOf(secrets);
  }

  async confirm(ms: number): Promise<void> {
    await this.#heartbeat?.confirm(ms);
  }

  report(problem: Problem, serviceUid: string | undefined): void {
    this.#events.add(problem, serviceUid);
  }

  get #servers(): readonly string[] {
    return this.#credentials.access.servers;
  }

  get #server(): string {
    return this.#servers[this.#serverIndex % this.#servers.length];
  }

  get #ownNode(): Resource {
    return this.#resources.find(({ kind }) => kind === "Node")!;
  }

  get #reflectors(): readonly Reflector[] {
    return this.#ownReflectors.concat(this.#neighbours?.reflectors ?? []);
  }

  /** Beginning to follow more Nodes is no loss of the connection, nor is listing a peer's again. */
  get #connected(): boolean {
    return this.#ownReflectors.length > 0 &&
      this.#ownReflectors.every(isInOrder) &&
      this.#neighbours!.reflectors.every((each) =>
        each.isNew || each.resource.isPeer || isInOrder(each)
      );
  }

  async #findNode(name: string): Promise<Node | undefined> {
    if (!this.#connection) throw new Error("The API server has not answered yet");
    const query = { resourceVersion: "0" };
    const { objects } = await listAll(this.#connection, nodeNamed(name), query);
    return objects.find((each): each is Node => each.key === name);
  }

  #makeReflectors(sink: Sink): void {
    this.#sink = sink;
    const statusChanged = (): void => sink.statusChanged?.();
    const make = (resource: Resource, sink: Sink, phase: number, failed?: () => void): Reflector =>
      new Reflector(resource, {
        sink,
        timing: this.timing,
        phase,
        hasOtherServers: this.#servers.length > 1,
        roundMs: () => resource.isPeer ? this.timing.longWatchMs : this.#heartbeat!.roundMs(),
        onWatching: () => this.#heartbeat!.keepAlive(),
        onCurrent: () => this.#onCurrent(),
        onBookmark: () => this.#heartbeat!.bookmarked(),
        onWatchEnded: (dueAt, connection) => this.#age!.answered(dueAt, connection),
        onFailure: (error, connection) => {
          failed?.();
          statusChanged();
          this.#onFailure(error, connection);
        },
      });
    const neighbours = this.#neighbours = new PeerNodes({
      sink,
      nodeName: this.nodeName,
      siteLabel: this.settings.siteLabel,
      patienceMs: this.timing.peersMs,
      start: (resource, groupSink, failed) => {
        const reflector = make(resource, groupSink, NEIGHBOURS_PHASE, failed);
        this.#join?.(reflector);
        return reflector;
      },
    });
    neighbours.followPeers(this.#peers);
    this.#ownReflectors = this.#resources.map((each, i, all) =>
      make(each, neighbours, i / all.length)
    );
    const essential = this.#ownReflectors.filter(({ resource }) => resource.essential);
    this.#age = new StateAge(essential.map(({ freshness }) => freshness), this.#ownNode);
  }

  #loseContact(): void {
    for (const reflector of this.#reflectors) reflector.loseContact();
    const hasYetToList = this.#ownReflectors.some((each) => each.resource.essential && each.isNew);
    if (hasYetToList) this.#sink!.missed?.();
  }

  /** Follows the cluster over one connection, and returns what ended it. */
  async #follow(dialer: Dialer, signal: AbortSignal): Promise<unknown> {
    const began = performance.now();
    let connection: Connection;
    try {
      connection = await dialer.connect(this.#server, this.#credentials, signal);
    } catch (error) {
      return error;
    }
    const close = (reason?: unknown): void => connection.close(reason);
    signal.addEventListener("abort", close);
    if (signal.aborted) close();
    this.#serverIndex = Math.max(0, this.#servers.indexOf(connection.server));
    this.#error = undefined;
    this.#events.use(this.#connection = connection);
    const { proxyUrl } = this.#credentials.access;
    const answered = (sentAt: number): boolean => this.#pingAnswered(sentAt, connection);
    this.#heartbeat = new Heartbeat(connection, proxyUrl, this.timing, answered);
    const clusterVersion = await this.#checkHistory(connection);
    if (clusterVersion) this.#age!.expect({ version: clusterVersion, askedAt: began });
    if (performance.now() - began > this.timing.routineMs) this.#loseContact();
    const following = new Set<Promise<unknown>>();
    this.#join = (reflector) => {
      const task = reflector.follow(connection, clusterVersion).catch(close);
      following.add(task);
      task.then(() => following.delete(task));
    };
    this.#reflectors.forEach(this.#join);
    while (following.size) await Promise.all(following);

    this.#join = undefined;
    signal.removeEventListener("abort", close);
    clearTimeout(this.#extrasTimer);
    this.#extrasTimer = undefined;
    const { connected, lastContact } = this.status();
    for (const reflector of this.#reflectors) {
      if (connected) reflector.lastContact = lastContact;
      reflector.current = false;
    }
    return connection.signal.reason;
  }

  /**
   * A cluster restored from a backup would accept a watch from its future, and send nothing. Any
   * list gives the cluster's version, and that of one Node is short without a limit. Returns it.
   */
  async #checkHistory(connection: Connection): Promise<number | undefined> {
    const ours = Math.max(...this.#reflectors.map(({ version }) => Number(version) || 0));
    if (!ours) return;
    const listing = await Promise.race([
      listAll(connection, this.#ownNode, {}).catch(() => undefined),
      sleep(this.timing.extrasMs + connection.liveness.slackMs, connection.signal),
    ]);
    if (!listing || !(Number(listing.version) < ours)) return Number(listing?.version) || undefined;
    log.info("Listing everything again: the cluster has gone back to an older state");
    for (const reflector of this.#reflectors) reflector.startOver();
  }

  /** Renewing a certificate rewrites the kubeconfig that embeds it. True if that has changed. */
  #rereadAccess(): boolean {
    try {
      const [old, access] = [this.#credentials.access, readAccess(this.settings)];
      if (sameJson(access, old)) return false;
      this.#credentials = new Credentials(access);
      log.info("The kubeconfig has changed, and is used as it is now");
      const [before, after] = [identityOf(old), identityOf(access)];
      if (!before || !after || !sameCluster(before, after)) {
        for (const reflector of this.#reflectors) reflector.startOver();
      }
      return true;
    } catch (error) {
      this.#log.failed(error);
      return false;
    }
  }

  #pingAnswered(sentAt: number, connection: Connection): boolean {
    for (const each of this.#reflectors) if (each.current) each.lastContact = Date.now();
    return this.#age!.answered(sentAt, connection);
  }

  /** A 403 may be fixed in the kubeconfig, by naming another user. */
  #onFailure(error: unknown, connection: Connection): void {
    this.#log.failed(error);
    if (this.#rereadAccess()) connection.close(error);
  }

  #onCurrent(): void {
    if (this.#reflectors.every(({ current, resource }) => current || !resource.essential)) {
      this.#extrasTimer ??= setTimeout(() => {
        for (const each of this.#ownReflectors) if (!each.resource.essential) each.letOthersGoOn();
        for (const each of this.#neighbours!.reflectors) if (!each.isNew) each.letOthersGoOn();
        this.#onCurrent();
      }, this.timing.extrasMs);
    }
    if (!this.#connected) return;
    this.#currentSince ??= performance.now();
    this.#lostAt = undefined;
    this.#log.connected(this.#server);
  }
}

function isInOrder({ current, error, resource }: Reflector): boolean {
  return current || !resource.essential && error !== undefined;
}

function warnOfUnverifiedServers({ insecure, servers }: Access): void {
  if (insecure) {
    log.warn(
      "insecure-skip-tls-verify is set, so anyone on the way to the API server can take the " +
        "credentials and steer this node's traffic. Give a certificate-authority instead",
    );
  }
  for (const server of servers.filter((each) => REMOTE_PLAIN_HTTP.test(each))) {
    log.warn(
      `${server} is plain HTTP, so anyone on the way to it can steer this node's traffic. ` +
        "Use https:// and a certificate-authority",
    );
  }
}
