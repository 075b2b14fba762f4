/** Decides how the state is saved: by an append, by a snapshot, or in parts on a full disk. */
import type { ClusterObject, ObjectChange } from "../../rules/model/mod.ts";
import { syncPath } from "../files/regular_file.ts";
import { describeError, log } from "../log/mod.ts";
import { appendBatch, writeSnapshot } from "./atomic_writes.ts";
import { Backlog } from "./backlog.ts";
import { isDueForCompaction, isOutOfSpace, reclaimingSpace } from "./disk_space.ts";
import type { Stamp } from "./format.ts";
import type { Extent, Replayed } from "./replay.ts";

export interface Saveable {
  everything(): Iterable<ClusterObject>;
  stamp(): Stamp;
  /** Reads the state file that is on the disk at this moment. */
  load(): Replayed | undefined;
}

export class StateWriter {
  /** Absent while there is no file to append to. */
  #file?: { extent: Extent; stamp: Stamp };
  readonly #backlog = new Backlog();
  #isCompared = true;
  #isRenameSynced = true;
  /** After a compaction fails, the next waits until the file reaches this size. */
  #compactFrom = 0;

  constructor(private readonly directory: string, private readonly state: Saveable) {}

  get canAppend(): boolean {
    return this.#file !== undefined;
  }

  startFrom(file: Replayed | undefined): void {
    this.#file = file && { extent: file.extent, stamp: file.stamp };
    this.#backlog.setSaved(file?.objects ?? []);
    this.#isCompared = !file;
  }

  record(change: ObjectChange): void {
    this.#backlog.add(change);
  }

  /** Rejects unless all that was recorded is on the disk. */
  async save(): Promise<void> {
    try {
      const isAppended = await this.#appendAll().catch(() => false);
      if (!isAppended) await this.#replace();
    } catch (error) {
      if (!isOutOfSpace(error)) throw error;
      // There may be a file that this writer did not start from, and the changes to it may fit.
      if (!this.#file) this.startFrom(this.state.load());
      if (!await this.#appendWhatFits()) throw error;
    }
    await this.#syncRename();
  }

  /** Never rejects, since a failed compaction loses nothing. */
  async compactIfDue(): Promise<void> {
    const { extent } = this.#file!;
    try {
      if (extent.bytes < this.#compactFrom) return;
      if (!await isDueForCompaction(this.directory, extent)) return;
      await this.#replace();
      await this.#syncRename();
    } catch (error) {
      // Back off, since each attempt may write a whole snapshot and fill the disk for a moment.
      this.#compactFrom = extent.bytes + Math.ceil(extent.snapshotBytes / 4);
      log.debug("Cannot compact the saved state", { error: describeError(error) });
    }
  }

  #changes(): ObjectChange[] {
    if (!this.#isCompared) this.#backlog.compareWith(this.state.everything());
    this.#isCompared = true;
    return this.#backlog.changes();
  }

  async #appendAll(): Promise<boolean> {
    return this.canAppend && await this.#append(this.#changes(), this.state.stamp());
  }

  /** Returns whether everything fitted. If not, the file keeps its old time and boot ID. */
  async #appendWhatFits(): Promise<boolean> {
    if (!this.#file) return false;
    const stamp = this.state.stamp();
    const parts = this.#backlog.inParts(this.#changes());
    let isAll = true;
    for (const part of parts.length ? parts : [[]]) {
      if (!this.#file) return false;
      const isLast: boolean = isAll && part === (parts.at(-1) ?? part);
      const fits: boolean = await this.#append(part, isLast ? stamp : this.#file.stamp).catch(() =>
        false
      );
      isAll &&= fits;
    }
    return isAll;
  }

  /** Returns false if the file has been removed or replaced. */
  async #append(changes: readonly ObjectChange[], stamp: Stamp): Promise<boolean> {
    const { directory } = this;
    const before = this.#file!.extent;
    const extent = await reclaimingSpace(
      directory,
      () => appendBatch(directory, before, changes, stamp),
    );
    this.#file = extent && { extent, stamp };
    if (extent) this.#backlog.written(changes);
    return extent !== undefined;
  }

  async #replace(): Promise<void> {
    const { directory } = this;
    // Objects are immutable, so this list stays consistent while it is being written.
    const [objects, stamp] = [[...this.state.everything()], this.state.stamp()];
    const changes = this.#changes();
    const extent = await reclaimingSpace(directory, () => writeSnapshot(directory, objects, stamp));
    [this.#file, this.#isRenameSynced, this.#compactFrom] = [{ extent, stamp }, false, 0];
    this.#backlog.written(changes);
    this.#backlog.setSaved(objects);
  }

  async #syncRename(): Promise<void> {
    if (!this.#isRenameSynced) await syncPath(this.directory);
    this.#isRenameSynced = true;
  }
}
