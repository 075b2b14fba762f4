import type { AppliedChange, ClusterState } from "../../rules/model/cluster_state.ts";
import { KINDS } from "../../rules/model/mod.ts";
import type { ClusterObject, Kind, ObjectChange } from "../../rules/model/objects.ts";
import type { Sink } from "../sources/source.ts";

export type Arrived = (kind: Kind, count: number) => void;

interface Waiting {
  list?: readonly ClusterObject[];
  /** Only an object's latest version matters. */
  readonly changes: Map<string, ObjectChange>;
}

/** Holds what a source delivers until the next commit, so that state never moves under one. */
export class Queue implements Sink {
  readonly #waiting = new Map<Kind, Waiting>();
  readonly #unlisted = new Set(KINDS);
  readonly #awaited = new Set(KINDS);

  constructor(private readonly arrived: Arrived) {}

  /** Until then, a Service might seem to have lost its endpoints. */
  get isComplete(): boolean {
    return this.#awaited.size === 0;
  }

  hasListed(kind: Kind): boolean {
    return !this.#unlisted.has(kind);
  }

  replace(kind: Kind, list: readonly ClusterObject[]): void {
    this.#waiting.set(kind, { list, changes: new Map() });
    this.#unlisted.delete(kind);
    this.#awaited.delete(kind);
    this.arrived(kind, list.length);
  }

  goOnWithout(kind: Kind): void {
    if (this.#awaited.delete(kind)) this.arrived(kind, 0);
  }

  change(change: ObjectChange): void {
    const waiting = this.#waiting.get(change.kind) ?? { changes: new Map() };
    this.#waiting.set(change.kind, waiting);
    waiting.changes.set(change.key, change);
    this.arrived(change.kind, 1);
  }

  /** Call once complete. Returns the changes that made a difference. */
  deliverTo(state: ClusterState): AppliedChange[] {
    const applied = [...this.#waiting].flatMap(([kind, { list, changes }]) =>
      (list ? state.replace(kind, list) : [])
        .concat([...changes.values()].flatMap((change) => state.apply(change) ?? []))
    );
    this.#waiting.clear();
    return applied;
  }
}
