/** The source that reads Services from a file or folder of manifests, in place of a cluster. */
import {
  changeTo,
  type ClusterObject,
  KINDS,
  type ObjectChange,
  sameJson,
} from "../../../rules/model/mod.ts";
import { Pacer, type Steps } from "../../async/pacer.ts";
import { type Watched, watchFiles } from "../../files/watch.ts";
import type { Sink } from "../../kube/watch/resource.ts";
import { describeError, log } from "../../log/mod.ts";
import type { Source, SourceStatus } from "../source.ts";
import { isManifestName, ManifestSet, REMOVAL_DELAY_MS } from "./manifest_set.ts";

/**
 * Returns what the previous run served: its saved state, or `[]` if it left no rules in the kernel,
 * or undefined if that is unknown. It is called only if a manifest is broken at the start.
 */
export type LastRun = () => Iterable<ClusterObject> | undefined;

export function openManifests(path: string, nodeName: string, lastRun?: LastRun): Source {
  return new ManifestSource(path, nodeName, lastRun);
}

class ManifestSource implements Source {
  #manifests?: ManifestSet;
  #lastGood?: number;
  #logged = new Set<string>();
  #isReading = false;

  constructor(
    private readonly path: string,
    private readonly nodeName: string,
    private readonly lastRun?: LastRun,
  ) {}

  async list(): Promise<ClusterObject[]> {
    const manifests = new ManifestSet(this.path, this.nodeName);
    await manifests.refresh(new Pacer());
    if (manifests.faults.length) throw manifests.faults[0];
    for (const warning of manifests.warnings) log.warn(warning);
    return [...manifests.objects.values()];
  }

  /** Rejects only at the start, if continuing could delete rules or there is nothing to serve. */
  async watch(sink: Sink, signal: AbortSignal): Promise<void> {
    try {
      await this.#follow(sink, signal);
    } catch (error) {
      if (!signal.aborted || error !== signal.reason) throw error;
    }
  }

  /**
   * A broken file sets `error`. The source is still `connected`, because changes to other files
   * arrive.
   */
  status(): SourceStatus {
    const fault = this.#manifests?.faults[0];
    const connected = this.#manifests !== undefined;
    return {
      type: "manifests",
      location: this.path,
      connected,
      lastContact: connected && !fault ? Date.now() : this.#lastGood,
      // While a large file or a slow disk is being read, a change may be waiting.
      currentAt: this.#isReading ? this.#lastGood : undefined,
      error: fault && describeError(fault),
    };
  }

  /** There is no cluster to post an Event to, and the agent has already logged the problem. */
  report(): void {}

  async #follow(sink: Sink, signal: AbortSignal): Promise<void> {
    const manifests = await this.#start(new Pacer(signal));
    const byKind = Map.groupBy(manifests.objects.values(), ({ kind }) => kind);
    for (const kind of KINDS) sink.replace(kind, byKind.get(kind) ?? []);

    const watched: Watched = {
      root: this.path,
      files: () => manifests.paths,
      mayJoin: isManifestName,
      dueInMs: () => manifests.hasPendingRemovals ? REMOVAL_DELAY_MS / 4 : undefined,
    };
    for await (const _ of watchFiles(watched, signal)) {
      this.#isReading = true;
      await this.#refresh(manifests, sink, new Pacer(signal));
      this.#isReading = false;
    }
  }

  async #start(pacer: Pacer): Promise<ManifestSet> {
    const manifests = new ManifestSet(this.path, this.nodeName);
    await manifests.refresh(pacer);
    if (manifests.faults.length) {
      const previous = this.lastRun?.();
      if (previous) await pacer.run(manifests.inherit(previous));
      if (!previous || !manifests.objects.size) throw manifests.faults[0];
    }
    this.#manifests = manifests;
    this.#lastGood = Date.now();
    this.#logChangedProblems(manifests);
    return manifests;
  }

  async #refresh(manifests: ManifestSet, sink: Sink, pacer: Pacer): Promise<void> {
    const before = manifests.objects;
    if (!manifests.faults.length) this.#lastGood = Date.now();
    if (!await manifests.refresh(pacer)) return;
    this.#logChangedProblems(manifests);
    sink.statusChanged?.();
    // Deliver all changes in one turn of the event loop, so that no commit has only some of them.
    for (const change of await pacer.run(differences(before, manifests.objects))) {
      sink.change(change);
    }
  }

  #logChangedProblems({ faults, warnings }: ManifestSet): void {
    const errors = faults.map((fault) => `${describeError(fault)}. Its last good content stays`);
    for (const error of errors) if (!this.#logged.has(error)) log.error(error);
    for (const warning of warnings) if (!this.#logged.has(warning)) log.warn(warning);
    if (this.#logged.size && !errors.length && !warnings.length) {
      log.info("The manifests are valid again", { path: this.path });
    }
    this.#logged = new Set([...errors, ...warnings]);
  }
}

function* differences(
  before: ReadonlyMap<string, ClusterObject>,
  after: ReadonlyMap<string, ClusterObject>,
): Steps<ObjectChange[]> {
  const changes: ObjectChange[] = [];
  for (const [id, { kind, key }] of before) {
    if (!after.has(id)) changes.push({ kind, key });
    yield;
  }
  for (const [id, object] of after) {
    if (!sameJson(before.get(id), object)) changes.push(changeTo(object));
    yield;
  }
  return changes;
}
