/** The cluster as a source: one connection at a time, replaced for ever as each one fails. */
import type { ClusterObject, Problem } from "../../../rules/model.ts";
import type { ClusterSettings } from "../../config/settings.ts";
import { log } from "../../log/log.ts";
import { describeError } from "../../log/operator_error.ts";
import type { Sink, Source, SourceStatus } from "../source.ts";
import { readAccess } from "./access.ts";
import { Connection } from "./connection.ts";
import { Credentials } from "./credentials.ts";
import { EventPoster } from "./events.ts";
import { Follower } from "./follower.ts";
import { identityOf, sameCluster } from "./identity.ts";
import { LinkLog } from "./link_log.ts";
import { listAll } from "./list.ts";
import { isAbsent, type Resource, resourcesOf } from "./resources.ts";
import { backoffMs, pause, TIMING, type Timing } from "./timing.ts";

/** Throws an OperatorError of status 2 for a bad kubeconfig. Connects only once it is used. */
export function openCluster(
  settings: ClusterSettings,
  nodeName: string,
  timing: Partial<Timing> = {},
): Source {
  return new ClusterSource(settings, nodeName, { ...TIMING, ...timing });
}

class ClusterSource implements Source {
  readonly #settings: ClusterSettings;
  readonly #timing: Timing;
  readonly #resources: readonly Resource[];
  readonly #events: EventPoster;
  readonly #log = new LinkLog();
  #credentials: Credentials;
  #followers: readonly Follower[] = [];
  #serverIndex = 0;
  #error?: string;
  /** When the present connection first brought everything up to date. */
  #currentSince?: number;

  constructor(settings: ClusterSettings, nodeName: string, timing: Timing) {
    this.#settings = settings;
    this.#timing = timing;
    this.#resources = resourcesOf(nodeName);
    this.#events = new EventPoster(nodeName, timing);
    this.#credentials = new Credentials(readAccess(settings));
  }

  async watch(sink: Sink, signal: AbortSignal): Promise<void> {
    const { connectMs, firstRetryMs, longestRetryMs } = this.#timing;
    this.#followers = this.#resources.map((resource, i, all) =>
      new Follower(resource, {
        sink,
        timing: this.#timing,
        phase: i / all.length,
        hasOtherServers: this.#servers.length > 1,
        onCurrent: () => this.#onCurrent(),
        onFailure: (error, connection) => this.#onFailure(error, connection),
      })
    );
    for (let failures = 0; !signal.aborted;) {
      // A lone address is now and then given longer, for links on which a handshake takes that.
      const patient = this.#servers.length === 1 && failures % 4 === 3;
      const began = performance.now();
      const error = await this.#follow(patient ? connectMs * 2 : connectMs, signal);
      if (signal.aborted) return;

      const lasted = performance.now() - (this.#currentSince ?? Infinity) > longestRetryMs;
      this.#currentSince = undefined;
      failures = lasted ? 1 : failures + 1;
      if (lasted) this.#log.newOutage();
      this.#error = describeError(error);
      this.#log.failed(error);
      this.#serverIndex++;
      const rounds = failures / this.#servers.length;
      if (Number.isInteger(rounds)) {
        // An attempt that timed out has been a wait already.
        const spentMs = lasted ? 0 : performance.now() - began;
        await pause(backoffMs(rounds, firstRetryMs, longestRetryMs) - spentMs, signal);
      }
      this.#rereadAccess();
    }
  }

  async list(): Promise<ClusterObject[]> {
    let failure: unknown;
    for (const server of this.#servers) {
      const connection = new Connection(server, this.#credentials, this.#timing);
      try {
        await connection.greet(this.#timing.connectMs);
        return (await Promise.all(this.#resources.map((each) => listOnce(connection, each))))
          .flat();
      } catch (error) {
        failure = error;
      } finally {
        connection.close();
      }
    }
    throw failure;
  }

  status(): SourceStatus {
    const connected = this.#connected;
    const contacts = this.#followers.filter(({ absent }) => !absent)
      .map(({ lastContact }) => lastContact ?? 0);
    // While one connection carries them all, a sign of life on any watch speaks for the others.
    const lastContact = connected ? Math.max(...contacts) : Math.min(...contacts);
    return {
      type: "cluster",
      location: this.#server,
      connected,
      lastContact: contacts.length && lastContact ? lastContact : undefined,
      error: this.#error ?? this.#followers.find(({ error }) => error)?.error,
    };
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

  get #connected(): boolean {
    return this.#followers.length > 0 && this.#followers.every(({ current }) => current);
  }

  /** Follows the cluster over one connection, and returns what ended it. */
  async #follow(connectMs: number, signal: AbortSignal): Promise<unknown> {
    const connection = new Connection(this.#server, this.#credentials, this.#timing);
    const close = (reason: unknown): void => connection.close(reason);
    signal.addEventListener("abort", close);
    try {
      await connection.greet(connectMs);
      this.#error = undefined;
      this.#events.use(connection);
      await Promise.all(this.#followers.map((each) => each.follow(connection).catch(close)));
    } catch (error) {
      close(error);
    }
    signal.removeEventListener("abort", close);
    const { connected, lastContact } = this.status();
    for (const follower of this.#followers) {
      if (connected) follower.lastContact = lastContact;
      follower.current = false;
    }
    return connection.signal.reason;
  }

  /** Renewing a certificate rewrites the kubeconfig that embeds it. True if that has changed. */
  #rereadAccess(): boolean {
    try {
      const [old, access] = [this.#credentials.access, readAccess(this.#settings)];
      if (JSON.stringify(access) === JSON.stringify(old)) return false;
      this.#credentials = new Credentials(access);
      log.info("The kubeconfig has changed, and is used as it is now");
      if (!sameCluster(identityOf(old), identityOf(access))) {
        for (const follower of this.#followers) follower.startOver();
      }
      return true;
    } catch (error) {
      this.#log.failed(error);
      return false;
    }
  }

  /** A 403 may be mended in the kubeconfig, by naming another user. */
  #onFailure(error: unknown, connection: Connection): void {
    this.#log.failed(error);
    if (this.#rereadAccess()) connection.close(error);
  }

  #onCurrent(): void {
    if (!this.#connected) return;
    this.#currentSince ??= performance.now();
    this.#log.connected(this.#server);
  }
}

async function listOnce(connection: Connection, resource: Resource): Promise<ClusterObject[]> {
  try {
    return (await listAll(connection, resource, {})).objects;
  } catch (error) {
    if (isAbsent(resource, error)) return [];
    throw error;
  }
}
