import { type ClusterObject, type ObjectChange, sameCluster } from "../../rules/model/mod.ts";
import { attempt } from "../async/mod.ts";
import type { Settings } from "../config/settings.ts";
import { writeNewFile } from "../files/regular_file.ts";
import { readTextFile } from "../files/text_file.ts";
import { bootId } from "./clock.ts";
import { BOOT_MARK_FILE } from "./files.ts";
import type { SavedState } from "./read_state.ts";
import { StateFile } from "./state_file.ts";

const MAX_BOOT_MARK_BYTES = 1024;

export interface CheckpointOwner {
  /** Returns the cluster's identity, or undefined while its CA cannot be read. */
  identify(): string | undefined;
  objects(): Iterable<ClusterObject>;
  /** Called if the state that `load` could not verify turns out to be another cluster's. */
  dropSaved(): void;
}

/** The saved state of one source: which cluster it is from, and when it was last current. */
export class Checkpoint {
  readonly file: StateFile;
  /** Whether a full list from the source has been recorded in this run. */
  isConfirmed = false;
  readonly #identity: { node: string; cluster?: string };
  readonly #bootMark: string;
  /** The state was loaded while the cluster's identity was unknown, and is yet to be checked. */
  #isUnverified = false;
  #wasConnected = false;

  /** Does not read or write the state directory. */
  constructor(settings: Settings, private readonly owner: CheckpointOwner) {
    this.#identity = { node: settings.rules.nodeName, cluster: owner.identify() };
    this.#bootMark = `${settings.runtimeDirectory}/${BOOT_MARK_FILE}`;
    this.file = new StateFile(settings.savedState, this.#identity, owner.objects);
  }

  get wasConfirmedInThisBoot(): boolean {
    return attempt(() => readTextFile(this.#bootMark, MAX_BOOT_MARK_BYTES) === bootId()) ?? false;
  }

  load(): SavedState | undefined {
    const saved = this.file.open();
    this.#isUnverified = saved !== undefined && !this.#identity.cluster;
    return saved;
  }

  /** Records changes that came from the source, after the kernel has them. */
  record(changes: readonly ObjectChange[], canWait = false): void {
    if (this.isConfirmed) {
      return this.file.record(
        changes.map(({ kind, key, object }) => ({ kind, key, object })),
        canWait,
      );
    }
    this.isConfirmed = true;
    // The first full list is not recorded as changes. The writer compares it with the file.
    this.file.confirm();
    // If this write fails, the boot ID in the saved state decides alone.
    attempt(() => writeNewFile(this.#bootMark, bootId() ?? "", 0o644));
  }

  /** An idle agent writes nothing, so the time of last contact is saved on disconnection. */
  noteContact(connected: boolean, lastContact?: number): void {
    if (this.#wasConnected && !connected && lastContact) this.file.markCurrent(lastContact);
    // Identify the cluster at each reconnection. After a rotation of its CA, the state would
    // otherwise look like another cluster's.
    this.identify(connected && !this.#wasConnected);
    this.#wasConnected = connected;
  }

  /** Reads the cluster's identity, if it is unknown or `again` is set. */
  identify(again = false): void {
    if (this.#identity.cluster && !again) return;
    // Errors are ignored here, because the source reports a broken kubeconfig itself.
    const cluster = this.#identity.cluster = attempt(this.owner.identify) ?? this.#identity.cluster;
    if (!cluster || !this.#isUnverified) return;
    this.#isUnverified = false;
    if (!sameCluster(cluster, this.file.savedCluster ?? "")) this.owner.dropSaved();
  }

  close(lastContact?: number): Promise<void> {
    if (this.#wasConnected && lastContact) this.file.markCurrent(lastContact);
    return this.file.close();
  }
}
