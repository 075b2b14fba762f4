import {
  type ClusterObject,
  type ClusterState,
  type Delivery,
  type Kind,
  KINDS,
  type ObjectChange,
  type Spares,
} from "../../rules/model/mod.ts";
import type { Sink } from "../kube/watch/resource.ts";

/** With no kind, what had arrived before may now be taken. */
export type Arrived = (kind?: Kind, count?: number) => void;

interface Waiting {
  list?: readonly ClusterObject[];
  spares?: Spares;
  /** Only an object's latest version matters. */
  readonly changes: Map<string, ObjectChange>;
}

/** Holds what a source delivers until the next commit, so that state never moves under one. */
export class Queue implements Sink {
  readonly #waiting = new Map<Kind, Waiting>();
  readonly #unlisted = new Set(KINDS);
  readonly #awaited = new Set(KINDS);
  readonly #pauses = new Set<object>();
  #isFirst = true;
  #wasMissed = false;

  constructor(private readonly arrived: Arrived, readonly statusChanged?: () => void) {}

  /** Until then, a Service might seem to have lost its endpoints. */
  get isComplete(): boolean {
    return this.#awaited.size === 0 && this.#pauses.size === 0;
  }

  hasListed(kind: Kind): boolean {
    return !this.#unlisted.has(kind);
  }

  replace(kind: Kind, list: readonly ClusterObject[], spares?: Spares): void {
    this.#waiting.set(kind, { list, spares, changes: new Map() });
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

  pause(): () => void {
    const resume = (): void => {
      if (this.#pauses.delete(resume) && (this.#waiting.size || this.#wasMissed || this.#isFirst)) {
        this.arrived();
      }
    };
    this.#pauses.add(resume);
    return resume;
  }

  missed(): void {
    this.#wasMissed = true;
  }

  /** Call once complete. */
  deliverTo(state: ClusterState): Delivery {
    const changes = [...this.#waiting].flatMap(([kind, { list, spares, changes }]) =>
      (list ? state.replace(kind, list, spares) : [])
        .concat([...changes.values()].flatMap((change) => state.apply(change) ?? []))
    );
    // The first lists tell what happened before this source was followed.
    const wasMissed = this.#wasMissed || this.#isFirst;
    const isRestart = this.#isFirst && !this.#wasMissed && this.hasListed("Node");
    this.#waiting.clear();
    this.#wasMissed = this.#isFirst = false;
    return { changes, wasMissed, isRestart };
  }
}
