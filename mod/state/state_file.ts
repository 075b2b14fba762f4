/** Keeps the state file just behind the kernel. No call waits for the disk, and none throws. */
import type { ClusterObject, ObjectChange } from "../../rules/model/mod.ts";
import { retryDelayMs } from "../async/mod.ts";
import type { SavedStateSettings } from "../config/settings.ts";
import { describeError, log } from "../log/mod.ts";
import { currentMoment, earlierBy } from "./clock.ts";
import { SET_ASIDE_FILE, STATE_FILE } from "./files.ts";
import type { Identity, Stamp } from "./format.ts";
import { loadState, type SavedState, whyUnusable } from "./read_state.ts";
import { UnusableState } from "./replay.ts";
import { removeHalfWritten } from "./room.ts";
import { retrySideFiles } from "./side_file.ts";
import { StateWriter } from "./state_writer.ts";

/** Half of the two seconds that the file may lag; the other half is the disk's. */
const BATCH_MS = 1000;
const PATIENT_BATCH_MS = 300_000;
const LAST_APPEND_RETRY_MS = 4000;
/** With no file to append to, each try may write as much as there is room for. */
const LAST_SNAPSHOT_RETRY_MS = 30_000;

export class StateFile {
  writeFailures = 0;
  /** Whose state the file held when it was opened. */
  savedCluster?: string;
  readonly #writer: StateWriter;
  /** When the source last confirmed the state, on the monotonic clock. Absent until it has. */
  #currentAt?: number;
  #isDirty = false;
  #isClosed = false;
  #failuresInARow = 0;
  #timer?: ReturnType<typeof setTimeout>;
  #patientTimer?: ReturnType<typeof setTimeout>;
  #writing = Promise.resolve();

  /** `identity` is read at each write, so it may follow a rotation of the cluster's CA. */
  constructor(
    private readonly settings: SavedStateSettings,
    private readonly identity: Identity,
    everything: () => Iterable<ClusterObject>,
  ) {
    this.#writer = new StateWriter(settings.directory, {
      everything,
      stamp: () => this.#stamp(),
      load: () => this.#load(),
    });
  }

  get isFailing(): boolean {
    return this.#failuresInARow > 0;
  }

  open(): SavedState | undefined {
    removeHalfWritten(this.settings.directory);
    const loaded = this.#load();
    this.#writer.startFrom(loaded);
    this.savedCluster = loaded?.stamp.cluster;
    return loaded?.state;
  }

  /**
   * The source has confirmed `everything`. Nothing is written before this, so the old boot id
   * stays, and an agent that restarts offline still knows that the node has rebooted.
   */
  confirm(): void {
    if (this.#currentAt === undefined) this.#touch(performance.now());
  }

  /** Those that can wait go with the next write, or after some minutes. */
  record(changes: readonly ObjectChange[], canWait = false): void {
    if (this.#currentAt === undefined || !changes.length) return;
    for (const change of changes) this.#writer.record(change);
    if (!canWait || this.#isClosed) return this.#touch(performance.now());
    [this.#currentAt, this.#isDirty] = [performance.now(), true];
    this.#patientTimer ??= setTimeout(() => this.flush(), PATIENT_BATCH_MS);
  }

  /** The state was still current at `time`, in milliseconds since 1970. */
  markCurrent(time: number): void {
    const at = performance.now() - Math.max(0, Date.now() - time);
    // The two clocks round differently, and the same time twice is no news.
    if (this.#currentAt !== undefined && at > this.#currentAt + 5) this.#touch(at);
    else if (this.#patientTimer !== undefined) this.#markDirty();
  }

  /** Resolves once all that was recorded is on the disk, or has failed to get there. */
  flush(): Promise<void> {
    clearTimeout(this.#timer);
    clearTimeout(this.#patientTimer);
    this.#timer = this.#patientTimer = undefined;
    return this.#writing = this.#writing.then(() => this.#save());
  }

  close(): Promise<void> {
    this.#isClosed = true;
    return this.flush();
  }

  #touch(currentAt: number): void {
    if (this.#isClosed) return;
    this.#currentAt = currentAt;
    this.#markDirty();
  }

  #markDirty(): void {
    this.#isDirty = true;
    if (this.#isClosed) return;
    const longest = this.#writer.canAppend ? LAST_APPEND_RETRY_MS : LAST_SNAPSHOT_RETRY_MS;
    const delay = retryDelayMs(this.#failuresInARow, BATCH_MS, longest);
    this.#timer ??= setTimeout(() => this.flush(), delay);
  }

  async #save(): Promise<void> {
    if (!this.#isDirty) return;
    this.#isDirty = false;
    const { directory } = this.settings;
    try {
      // A hold goes to the disk before its write-off does, and has the first call on the room.
      await retrySideFiles(directory);
      await this.#writer.save();
      if (this.#failuresInARow) log.info("The state is being saved again", { directory });
      this.#failuresInARow = 0;
      if (!this.#isClosed) await this.#writer.compactIfDue();
    } catch (error) {
      this.writeFailures++;
      if (!this.#failuresInARow++) {
        log.warn(
          `Cannot save the state in ${directory}: ${describeError(error)}. Services still work, ` +
            "but would be stale or missing after a reboot offline. Free space, or set --state-dir",
        );
      }
      this.#markDirty();
    }
  }

  #load(): ReturnType<typeof loadState> {
    try {
      const loaded = loadState(this.settings, this.identity);
      if (loaded?.isTorn) log.info("The saved state's last write is not whole, and is left out");
      return loaded;
    } catch (error) {
      const path = `${this.settings.directory}/${STATE_FILE}`;
      const fate = error instanceof UnusableState ? this.#setAside(path) : "";
      log.warn(`Cannot use the saved state in ${path}: ${whyUnusable(error)}${fate}`);
    }
  }

  #stamp(): Stamp {
    const { node, cluster } = this.identity;
    return { node, cluster, ...earlierBy(performance.now() - this.#currentAt!, currentMoment()) };
  }

  #setAside(path: string): string {
    const aside = `${this.settings.directory}/${SET_ASIDE_FILE}`;
    try {
      Deno.renameSync(path, aside);
      return `. It is set aside as ${aside}`;
    } catch (error) {
      return `. It cannot be set aside: ${describeError(error)}`;
    }
  }
}
