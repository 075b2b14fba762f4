/**
 * Merges the objects of all manifest files, and keeps the last good content of any that is broken.
 */
import { type ClusterObject, compareText } from "../../../rules/model/mod.ts";
import { attempt, collectGarbage } from "../../async/mod.ts";
import type { Pacer, Steps } from "../../async/pacer.ts";
import { fileVersion } from "../../files/watch.ts";
import { configError, OperatorError } from "../../log/mod.ts";
import { emptyFileFault, idOf, ManifestFile, MAX_REPORTED } from "./manifest_file.ts";

/**
 * How long an object is still served after it disappears. Editors rename a file away before they
 * write it again, programs write in pieces, and an object may be moving from one file to another.
 */
export const REMOVAL_DELAY_MS = 1000;

/**
 * Collect garbage before reading this much text again. V8 would otherwise let the garbage of
 * several reads pile up.
 */
const COLLECT_ABOVE_LENGTH = 4 * 1024 * 1024;

/** Timestamps are coarse, so a second write this soon after the first may leave them unchanged. */
const TIMESTAMP_RESOLUTION_MS = 20;

interface ListedFile {
  readonly path: string;
  /** Equal versions mean equal content. Absent if the metadata cannot show that. */
  readonly version?: string;
}

interface Kept {
  readonly object: ClusterObject;
  /** When the object went missing with no error in the file to explain it. */
  readonly since: number;
}

interface Tracked {
  readonly version?: string;
  /** Absent once the file is deleted. */
  readonly file?: ManifestFile;
  /** The objects that earlier versions of the file had, and this version lacks. */
  readonly kept: Map<string, Kept>;
  readonly readAt: number;
  /** The file has been broken since the start, so its last good content is unknown. */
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

  /**
   * Serves the previous run's objects too, until each file that was broken at the start is fixed or
   * deleted.
   */
  *inherit(objects: Iterable<ClusterObject>): Steps {
    for (const object of [...objects]) {
      this.#inherited.set(idOf(object), object);
      yield;
    }
    yield* this.#merge();
  }

  /** Reads the files that changed, and returns whether any did. */
  async refresh(pacer: Pacer): Promise<boolean> {
    // Measure the removal delay up to the start of the read. An object that returns during a long
    // read is not seen until the next one, and must not be removed meanwhile.
    const startedAt = performance.now();
    const hadRootFault = this.#rootFault !== undefined;
    let changed = true;
    try {
      changed = await this.#readChanged(pacer) || hadRootFault;
      this.#rootFault = undefined;
      changed = await pacer.run(this.#expire(startedAt - REMOVAL_DELAY_MS)) || changed;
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
    if (lengths.reduce((sum, each) => sum + each, 0) > COLLECT_ABOVE_LENGTH) collectGarbage();
    let changed = false;
    for (const { path, version } of outdated) {
      const file = await ManifestFile.read(path, this.nodeName, pacer);
      const cause = file.faults[0]?.cause;
      // The file was deleted while earlier files were being read. The next refresh will notice.
      if (version && cause instanceof Deno.errors.NotFound) continue;
      // A system error may clear up with no change to the file. With no version, it is read again.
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

  /**
   * The file whose name sorts last wins, as with `kubectl apply`. An object that is only waiting
   * out its removal delay loses to any current one.
   */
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
      let reported = 0;
      for (const [id, object] of file.objects) {
        if (owners.has(id) && reported++ < MAX_REPORTED) {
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

/**
 * Excludes the files of editors and of ConfigMap volumes, which are hidden or have other endings.
 */
export function isManifestName(name: string): boolean {
  return /^[^.#].*\.(?:ya?ml|json)$/i.test(name) && !/^kustomization\.ya?ml$/.test(name);
}

/** Lists the manifest files at `root`, sorted by name. Throws an OperatorError. */
function* listFiles(root: string): Steps<ListedFile[]> {
  try {
    const info = Deno.statSync(root);
    // A pipe can be read only once, so its version never changes.
    if (!info.isDirectory) return [{ path: root, version: info.isFile ? versionOf(info) : "pipe" }];
    const files: ListedFile[] = [];
    for (const { name } of Deno.readDirSync(root)) {
      if (isManifestName(name)) files.push(...listFile(`${root.replace(/\/+$/, "")}/${name}`));
      yield;
    }
    return files.sort((a, b) => compareText(a.path, b.path));
  } catch (cause) {
    const missing = cause instanceof Deno.errors.NotFound;
    const reason = missing ? "there is no such file or folder" : (cause as Error).message;
    throw configError(
      `Cannot read ${root}: ${reason}`,
      "Check the path given to --manifests, and that edgeproxy's user may read it",
      cause,
    );
  }
}

function listFile(path: string): ListedFile[] {
  const info = attempt(() => Deno.statSync(path));
  // List the file anyway, so that the attempt to read it reports the error.
  if (!info) return [{ path }];
  return info.isFile ? [{ path, version: versionOf(info) }] : [];
}

function versionOf(info: Deno.FileInfo): string | undefined {
  return Math.abs(Date.now() - Number(info.ctime)) < TIMESTAMP_RESOLUTION_MS
    ? undefined
    : fileVersion(info);
}
