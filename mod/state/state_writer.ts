/** Brings the state file up to date by whichever way the disk has room for. */
import type { ClusterObject, ObjectChange } from "../../rules/model/mod.ts";
import { syncPath } from "../files/regular_file.ts";
import { describeError, log } from "../log/mod.ts";
import { Backlog } from "./backlog.ts";
import type { Stamp } from "./format.ts";
import type { Extent, Replayed } from "./replay.ts";
import { isDueForCompaction, isOutOfRoom, makingRoom } from "./room.ts";
import { appendBatch, writeSnapshot } from "./write_state.ts";

export interface Saveable {
  everything(): Iterable<ClusterObject>;
  stamp(): Stamp;
  /** Reads whatever file is there now. */
  load(): Replayed | undefined;
}

export class StateWriter {
  /** Absent while there is no file to append to. */
  #file?: { extent: Extent; stamp: Stamp };
  readonly #backlog = new Backlog();
  #isCompared = true;
  #isRenameSynced = true;
  /** A compaction that has failed waits for the file to reach this size. */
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
      if (!isOutOfRoom(error)) throw error;
      // A file that this writer did not start from may still differ by less than there is room for.
      if (!this.#file) this.startFrom(this.state.load());
      if (!await this.#appendWhatFits()) throw error;
    }
    await this.#syncRename();
  }

  /** Never rejects: nothing is lost without it. */
  async compactIfDue(): Promise<void> {
    const { extent } = this.#file!;
    try {
      if (extent.bytes < this.#compactFrom) return;
      if (!await isDueForCompaction(this.directory, extent)) return;
      await this.#replace();
      await this.#syncRename();
    } catch (error) {
      // Each try may write as much as a snapshot, and for a moment fill the disk.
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

  /** Returns whether that was all. Short of that, the file keeps its age and its boot. */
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

  /** False if the file has been removed or replaced. */
  async #append(changes: readonly ObjectChange[], stamp: Stamp): Promise<boolean> {
    const { directory } = this;
    const before = this.#file!.extent;
    const extent = await makingRoom(
      directory,
      () => appendBatch(directory, before, changes, stamp),
    );
    this.#file = extent && { extent, stamp };
    if (extent) this.#backlog.written(changes);
    return extent !== undefined;
  }

  async #replace(): Promise<void> {
    const { directory } = this;
    // Objects never change, so a list of them is a snapshot that stays put while it is written.
    const [objects, stamp] = [[...this.state.everything()], this.state.stamp()];
    const changes = this.#changes();
    const extent = await makingRoom(directory, () => writeSnapshot(directory, objects, stamp));
    [this.#file, this.#isRenameSynced, this.#compactFrom] = [{ extent, stamp }, false, 0];
    this.#backlog.written(changes);
    this.#backlog.setSaved(objects);
  }

  async #syncRename(): Promise<void> {
    if (!this.#isRenameSynced) await syncPath(this.directory);
    this.#isRenameSynced = true;
  }
}
