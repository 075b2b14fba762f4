/**
 * Keeps a healthy peer's kubelet reports off the uplink. A watch sends the whole Node for each, with
 * its list of images, though a report matters only while the peer's pods wait for one. So the Node
 * is watched as a table row, which is enough to see that it is still Ready at the same address.
 */
import type { Node } from "../../../rules/model/mod.ts";
import type { RowFilter } from "../../kube/watch/resource.ts";

/** A row hides most fields, so the Node is read again after this many: an hour of reports. */
const MAX_SKIPPED = 12;
/** The longest that commits wait for a Node whose row says `NotReady`. */
const PAUSE_MS = 1000;

interface PeerRowsOwner {
  /** The Node as it was last delivered, or undefined while every change to it is needed. */
  quietNode(): Node | undefined;
  skipped(): void;
  relist(): void;
  pause(): () => void;
  /** Tells the agent that the peer's Ready condition is `Unknown`, before its Node confirms that. */
  presumeUnknown(version?: number): void;
}

export class PeerRows implements RowFilter {
  #skipped = 0;
  /** This is true from a row that matters until its Node has arrived. */
  #isWaiting = false;
  #resume?: () => void;

  constructor(private readonly owner: PeerRowsOwner) {}

  get isInUse(): boolean {
    return !this.#isWaiting && this.owner.quietNode()?.readySince !== undefined;
  }

  /** The columns are not a stable API. If they change, no row is skipped. */
  skips(cells: readonly unknown[], version?: number): boolean {
    const status = String(cells[1]).split(",");
    if (status.includes("NotReady")) this.#pause(version);
    const isRoutine = this.isInUse && status.includes("Ready") &&
      this.owner.quietNode()!.addresses.some((address) => cells.includes(address));
    this.#isWaiting = !isRoutine;
    if (!isRoutine) return false;
    this.owner.skipped();
    if (++this.#skipped >= MAX_SKIPPED) this.owner.relist();
    return true;
  }

  /** Call this when more of the Node may be needed than before. */
  catchUp(): void {
    if (this.#skipped && !this.owner.quietNode()) this.owner.relist();
  }

  /** Call this when the whole Node has arrived, or is no longer wanted. */
  delivered(): void {
    this.#resume?.();
    [this.#skipped, this.#isWaiting, this.#resume] = [0, false, undefined];
  }

  /**
   * Pods are marked unready right after their Node, and would be taken for failing ones. The marks
   * may arrive without the Node, if the uplink fails. A row says `NotReady` for both `Unknown` and
   * `False`. `Unknown` is the safer guess: the pods are then held, and probes find any dead ones.
   */
  #pause(version?: number): void {
    const endPause = this.owner.pause();
    const timer = setTimeout(() => {
      this.owner.presumeUnknown(version);
      endPause();
    }, PAUSE_MS);
    this.#resume = (): void => {
      clearTimeout(timer);
      endPause();
    };
  }
}
