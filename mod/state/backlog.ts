/**
 * Tracks how the state differs from its file. It keeps one change for each object, so its size is
 * bounded however long the disk fails.
 */
import {
  changeTo,
  type ClusterObject,
  type ObjectChange,
  sameJson,
} from "../../rules/model/mod.ts";
import { weightOf } from "./atomic_writes.ts";
import { ObjectIndex } from "./object_index.ts";

/** This is added to the rank of new objects, so that they sort after corrections of any size. */
const RANK_OF_ADDITIONS = 64;

export class Backlog {
  #saved = new ObjectIndex<ClusterObject>();
  #pending = new ObjectIndex<ObjectChange>();

  add(change: ObjectChange): void {
    this.#pending.put(change);
  }

  /** Records that the file contains exactly these objects. */
  setSaved(objects: readonly ClusterObject[]): void {
    this.#saved = new ObjectIndex(objects);
  }

  /** Finds the differences by comparing everything, for a file that an earlier run wrote. */
  compareWith(everything: Iterable<ClusterObject>): void {
    this.#pending = new ObjectIndex();
    for (const { kind, key } of this.#saved.toArray()) this.add({ kind, key });
    for (const object of everything) this.add(changeTo(object));
  }

  /** The changes that the file lacks. Call this only while nothing is being written. */
  changes(): ObjectChange[] {
    const changes = this.#pending.toArray();
    const [same, different] = [[], []] as ObjectChange[][];
    for (const change of changes) {
      const saved = this.#saved.get(change.kind, change.key);
      (sameJson(saved, change.object) ? same : different).push(change);
    }
    this.written(same);
    return different;
  }

  written(changes: readonly ObjectChange[]): void {
    for (const change of changes) {
      const { kind, key, object } = change;
      if (object) this.#saved.put(object);
      else this.#saved.take(kind, key);
      if (this.#pending.get(kind, key) === change) this.#pending.take(kind, key);
    }
  }

  /**
   * Splits the changes into parts to save one by one on a full disk: corrections before additions,
   * and small before large. A Service stays with its slices. Services of similar size stay together
   * too. Otherwise a flood of them that cannot all fit would take the space that the next removal
   * needs.
   */
  inParts(changes: readonly ObjectChange[]): ObjectChange[][] {
    const savedOf = ({ kind, key }: ObjectChange): ClusterObject | undefined =>
      this.#saved.get(kind, key);
    const byService = Map.groupBy(changes, (change) => this.#ownerOf(change));
    const byRank = Map.groupBy(byService.values(), (ofService) => {
      const weight = ofService.reduce((sum, { object }) => sum + weightOf(object), 0);
      return Math.floor(Math.log2(weight)) + (ofService.some(savedOf) ? 0 : RANK_OF_ADDITIONS);
    });
    return [...byRank].sort(([a], [b]) => a - b).map(([, services]) => services.flat());
  }

  /** Groups by ClusterIP, so that a Service's removal is saved with the one that reuses its IP. */
  #ownerOf({ kind, key, object = this.#saved.get(kind, key) }: ObjectChange): string {
    const name = object?.kind === "EndpointSlice" ? object.service : key;
    const service = this.#pending.get("Service", name)?.object ?? this.#saved.get("Service", name);
    return service?.kind === "Service" && service.clusterIPs[0] || name;
  }
}
