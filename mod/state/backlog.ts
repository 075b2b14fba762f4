/** How the state differs from its file. However long the disk fails, that is all that is kept. */
import {
  changeTo,
  type ClusterObject,
  type ObjectChange,
  sameJson,
} from "../../rules/model/mod.ts";
import { ObjectIndex } from "./object_index.ts";
import { weightOf } from "./write_state.ts";

const RANK_OF_ADDITIONS = 64;

export class Backlog {
  #saved = new ObjectIndex<ClusterObject>();
  #pending = new ObjectIndex<ObjectChange>();

  add(change: ObjectChange): void {
    this.#pending.put(change);
  }

  /** The file holds these and no others. */
  setSaved(objects: readonly ClusterObject[]): void {
    this.#saved = new ObjectIndex(objects);
  }

  /** For a file that no changes were recorded against. */
  compareWith(everything: Iterable<ClusterObject>): void {
    this.#pending = new ObjectIndex();
    for (const { kind, key } of this.#saved.toArray()) this.add({ kind, key });
    for (const object of everything) this.add(changeTo(object));
  }

  /** Call while nothing is being written. */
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
   * Parts to save one by one: what corrects the file before what only adds, and small before
   * large. A Service stays with its slices. Services of one size stay together too, since a flood
   * that cannot all fit would otherwise take the room that the next removal needs.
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

  /** By address, so that a Service is not removed without the one that takes its place. */
  #ownerOf({ kind, key, object = this.#saved.get(kind, key) }: ObjectChange): string {
    const name = object?.kind === "EndpointSlice" ? object.service : key;
    const service = this.#pending.get("Service", name)?.object ?? this.#saved.get("Service", name);
    return service?.kind === "Service" ? service.clusterIPs[0] : name;
  }
}
