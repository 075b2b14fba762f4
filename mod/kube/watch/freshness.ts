/**
 * Works out the age of the state: the time up to which every change is known to have arrived. An
 * event does not prove that, because it may have queued behind others for minutes. Times are
 * `performance.now()` unless stated otherwise.
 */
import type { Connection } from "../connection.ts";
import { listAll } from "./list.ts";
import type { Resource } from "./resource.ts";

/** Further samples are dropped, which can only make the age too high, never too low. */
const MAX_SAMPLES = 32;

/** The cluster's resourceVersion, from a request that was sent at `askedAt`. */
interface VersionSample {
  readonly version: number;
  readonly askedAt: number;
}

/** Tracks one collection. Every change made before `currentAt` has arrived. */
export class Freshness {
  currentAt?: number;
  /** When the open watch last received a byte, or Infinity while no watch is open. */
  #quietSince = Infinity;
  #version = 0;
  #samples: VersionSample[] = [];

  /** Whether a watch is open and has received something since `time`. */
  isBusySince(time: number): boolean {
    return this.#quietSince >= time && this.#quietSince !== Infinity;
  }

  received(): void {
    this.#quietSince = performance.now();
  }

  watchEnded(): void {
    this.#quietSince = Infinity;
  }

  listed(version: string, askedAt: number): void {
    this.#samples = [];
    this.reached(version);
    this.provenAt(askedAt);
  }

  /**
   * Records that a response which was due at `sentAt` has arrived. If the watch has been silent
   * since then, no change was queued, because some of it would have arrived too.
   */
  answered(sentAt: number): void {
    if (this.#quietSince < sentAt) this.provenAt(sentAt);
  }

  /** The collection counts as current at `askedAt` once its watch reaches that version. */
  expect(sample: VersionSample): void {
    if (this.#samples.length < MAX_SAMPLES) this.#samples.push(sample);
    this.reached();
  }

  reached(version?: string): void {
    this.#version = Number(version) || this.#version;
    while (this.#samples[0]?.version <= this.#version) this.provenAt(this.#samples[0].askedAt);
  }

  provenAt(time: number): void {
    this.currentAt = Math.max(this.currentAt ?? time, time);
    this.#samples = this.#samples.filter(({ askedAt }) => askedAt > time);
  }
}

/** The age of several collections together. It makes a request only while one of them is busy. */
export class StateAge {
  #isAsking = false;

  /** `nodes` selects only this node's Node, which is the cheapest list for the server. */
  constructor(
    private readonly collections: readonly Freshness[],
    private readonly nodes: Resource,
  ) {}

  /** The oldest of the collections' times, in milliseconds since 1970. */
  get currentAt(): number | undefined {
    const oldest = Math.min(...this.collections.map(({ currentAt }) => currentAt ?? NaN));
    return Math.round(Date.now() - (performance.now() - oldest)) || undefined;
  }

  /**
   * Call this when a ping's response or a watch's end, due at `dueAt`, has arrived. Returns true if
   * a collection was busy, so that the age could not be reset.
   */
  answered(dueAt: number, connection: Connection): boolean {
    for (const each of this.collections) each.answered(dueAt);
    const isBusy = this.collections.some((each) => each.isBusySince(dueAt));
    if (isBusy) this.#askForVersion(connection);
    return isBusy;
  }

  expect(sample: VersionSample): void {
    for (const each of this.collections) each.expect(sample);
  }

  async #askForVersion(connection: Connection): Promise<void> {
    if (this.#isAsking) return;
    this.#isAsking = true;
    const askedAt = performance.now();
    // This selector matches nothing, so the response contains only the resourceVersion.
    const query = { labelSelector: "none,!none" };
    // A failure is ignored here, because the watches will report it.
    const listing = await listAll(connection, this.nodes, query).catch(() => undefined);
    this.#isAsking = false;
    if (!listing) return;
    for (const each of this.collections) each.answered(askedAt);
    if (Number(listing.version)) this.expect({ version: Number(listing.version), askedAt });
  }
}
