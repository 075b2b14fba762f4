/** Writes the holds so that after any power cut the file has all that the saved state needs. */
import type { Hold, HoldList } from "../../../rules/site/mod.ts";
import { HOLDS_FILE } from "../../state/files.ts";
import { SideFile } from "../../state/side_file.ts";

/** Longer than the state may lag: a hold must not leave its file before the pod is ready there. */
const DELAY_MS = 5000;
/** The file is written whole, so a large one is written less often. */
const DELAY_MS_PER_HOLD = 2;

export class HoldSaver {
  #directory?: string;
  #file?: HoldsFile;
  #timer?: ReturnType<typeof setTimeout>;
  /** The holds as they were when the timer was set. */
  #recent: readonly Hold[] = [];

  constructor(private readonly list: HoldList) {}

  use(directory: string): void {
    if (directory === this.#directory) return;
    [this.#directory, this.#file] = [directory, new HoldsFile(directory)];
    if (!this.list.isEmpty) this.added();
  }

  load(): readonly Hold[] {
    const holds = this.#file!.read() ?? [];
    if (holds.length) this.changed();
    return holds;
  }

  /** At once, to be on the disk before the write-off is. */
  added(): void {
    this.#save();
  }

  changed(): void {
    if (this.#timer !== undefined) return;
    this.#recent = this.list.all();
    this.#timer = setTimeout(() => {
      this.#timer = undefined;
      const count = this.#save();
      this.#recent = [];
      if (count > this.list.all().length) this.changed();
    }, Math.max(DELAY_MS, this.#recent.length * DELAY_MS_PER_HOLD));
  }

  async close(): Promise<void> {
    clearTimeout(this.#timer);
    this.#recent = [];
    this.#save();
    await this.#file?.flush();
  }

  #save(): number {
    const holds = new Set([...this.#recent, ...this.list.all()]);
    this.#file?.save([...holds]);
    return holds.size;
  }
}

/** Keeps the holds over restarts and reboots. */

/** Enough for some 150,000 endpoints. */
const MAX_BYTES = 32 * 1024 * 1024;

export class HoldsFile extends SideFile<readonly Hold[]> {
  constructor(directory: string) {
    super(directory, HOLDS_FILE, (all) => all.every(isHold), MAX_BYTES);
  }
}

/** A hold only names an endpoint of the state, so nothing in it reaches the kernel. */
function isHold({ service, address, uid = "", node = "", boot = "", spentMs }: Hold): boolean {
  return Number.isFinite(spentMs) &&
    [service, address, uid, node, boot].every((each) => typeof each === "string");
}
