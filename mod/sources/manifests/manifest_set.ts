/** The objects of all files together, with the last good content of whatever is broken. */
import type { ClusterObject } from "../../../rules/model/mod.ts";
import { collectGarbage } from "../../async/mod.ts";
import type { Pacer, Steps } from "../../async/pacer.ts";
import { OperatorError } from "../../log/mod.ts";
import { listFiles } from "./listing.ts";
import { emptyFileFault, idOf, ManifestFile, MAX_TOLD } from "./manifest_file.ts";

/**
 * An object that vanishes stays this long. Editors rename a file away before they write it anew,
 * programs write in pieces, and an object may be on its way from one file to another.
 */
export const REMOVAL_DELAY_MS = 1000;

/** V8 would let several readings of this much text pile up before it collects them. */
const LENGTH_WORTH_A_COLLECTION = 4 * 1024 * 1024;

interface Kept {
  readonly object: ClusterObject;
  /** Since when it has been missing with no fault to explain that. */
  readonly since: number;
}

interface Tracked {
  readonly version?: string;
  /** Absent once the file is deleted. */
  readonly file?: ManifestFile;
  /** What earlier versions held, and this one does not. */
  readonly kept: Map<string, Kept>;
  readonly readAt: number;
  /** It has been broken since the start, so its last good content is unknown. */
  readonly neverGood: boolean;
}

export class ManifestSet {
  /** By `idOf`. */
  objects = new Map<string, ClusterObject>();
  faults: OperatorError[] = [];
  warnings: string[] = [];
  readonly #tracked = new Map<string, Tracked>();
  readonly #inherited = new Map<string, ClusterObject>();
  #rootFault?: OperatorError;
  #hasListed = false;

  constructor(private readonly root: string, private readonly nodeName: string) {}

  get paths(): string[] {
    return [...this.#tracked.keys()];
  }

  /** Whether a later `refresh` will remove something, even if no file changes. */
  get hasPendingRemovals(): boolean {
    return !this.#rootFault &&
      this.#tracked.values().some(({ file, kept }) =>
        !file || kept.keys().some((id) => !file.mayHide(id))
      );
  }

  /** Serves these too, until each file that was broken at the start is fixed or deleted. */
  *inherit(objects: Iterable<ClusterObject>): Steps {
    for (const object of [...objects]) {
      this.#inherited.set(idOf(object), object);
      yield;
    }
    yield* this.#merge();
  }

  /** Reads the files that changed, and returns whether any did. */
  async refresh(pacer: Pacer): Promise<boolean> {
    // What has returned since then has not been seen, however long the reading takes.
    const lookedAt = performance.now();
    const hadRootFault = this.#rootFault !== undefined;
    let changed = true;
    try {
      changed = await this.#readChanged(pacer) || hadRootFault;
      this.#rootFault = undefined;
      changed = await pacer.run(this.#expire(lookedAt - REMOVAL_DELAY_MS)) || changed;
    } catch (error) {
      if (!(error instanceof OperatorError)) throw error;
      this.#rootFault = error;
    }
    if (changed) await pacer.run(this.#merge());
    return changed;
  }

  async #readChanged(pacer: Pacer): Promise<boolean> {
    const listed = await pacer.run(listFiles(this.root));
    const present = new Set(listed.map(({ path }) => path));
    const outdated = listed
      .filter(({ path, version }) => !version || version !== this.#tracked.get(path)?.version);
    const lengths = outdated.map(({ path }) => this.#tracked.get(path)?.file?.textLength ?? 0);
    if (lengths.reduce((sum, each) => sum + each, 0) > LENGTH_WORTH_A_COLLECTION) collectGarbage();
    let changed = false;
    for (const { path, version } of outdated) {
      const file = await ManifestFile.read(path, this.nodeName, pacer);
      const cause = file.faults[0]?.cause;
      // It has gone while those before it were read, and the next look will find that.
      if (version && cause instanceof Deno.errors.NotFound) continue;
      // An error of the system's may pass with no change to the file.
      await pacer.run(this.#track(path, cause ? undefined : version, file));
      changed = true;
    }
    for (const [path, { file }] of this.#tracked) {
      if (!file || present.has(path)) continue;
      await pacer.run(this.#track(path));
      changed = true;
    }
    this.#hasListed = true;
    return changed;
  }

  *#track(path: string, version?: string, file?: ManifestFile): Steps {
    const before = this.#tracked.get(path);
    const now = performance.now();
    const kept = new Map<string, Kept>();
    const keep = (id: string, object: ClusterObject, since: number): void => {
      if (!file?.objects.has(id)) kept.set(id, { object, since });
    };
    for (const [id, { object, since }] of before?.kept ?? []) {
      keep(id, object, before?.file?.mayHide(id) ? now : since);
      yield;
    }
    for (const [id, object] of before?.file?.objects ?? []) {
      keep(id, object, now);
      yield;
    }
    if (kept.size && file?.documentCount === 0 && !file.faults.length) {
      file.markUnreadable(emptyFileFault(path));
    }
    const neverGood = (before?.neverGood ?? !this.#hasListed) && file?.faults.length !== 0;
    this.#tracked.set(path, { version, file, kept, neverGood, readAt: now });
  }

  *#expire(limit: number): Steps<boolean> {
    let changed = false;
    for (const [path, { file, kept, readAt }] of this.#tracked) {
      if (!file && readAt <= limit) changed = this.#tracked.delete(path);
      for (const [id, { since }] of kept) {
        if (since <= limit && !file?.mayHide(id)) changed = kept.delete(id);
        yield;
      }
    }
    return changed;
  }

  /** The file that sorts last wins, as with `kubectl apply`; content that is only kept loses. */
  *#merge(): Steps {
    const tracked = this.paths.sort().map((path) => this.#tracked.get(path)!);
    const files = tracked.flatMap(({ file }) => file ?? []);
    const warnings = files.flatMap(({ warnings }) => warnings);
    const objects = new Map<string, ClusterObject>();
    for (const { kept } of tracked) {
      for (const [id, { object }] of kept) {
        objects.set(id, object);
        yield;
      }
    }

    const owners = new Map<string, string>();
    for (const { file, kept } of tracked) {
      if (!file) continue;
      for (const [id, { object }] of kept) {
        if (file.mayHide(id)) objects.set(id, object);
        yield;
      }
      let told = 0;
      for (const [id, object] of file.objects) {
        if (owners.has(id) && told++ < MAX_TOLD) {
          const both = `both ${owners.get(id)} and ${file.path}`;
          warnings.push(`${id} is in ${both}, and the latter is used. Remove one`);
        }
        if (file !== files.at(-1)) owners.set(id, file.path);
        objects.set(id, object);
        yield;
      }
    }

    const unknown = tracked.filter(({ neverGood }) => neverGood);
    for (const [id, object] of this.#inherited) {
      const mayBeHidden = !this.#hasListed || unknown.some(({ file }) => file?.mayHide(id) ?? true);
      if (mayBeHidden && !objects.has(id)) objects.set(id, object);
      else this.#inherited.delete(id);
      yield;
    }
    this.faults = this.#rootFault ? [this.#rootFault] : files.flatMap(({ faults }) => faults);
    [this.objects, this.warnings] = [objects, warnings];
  }
}
