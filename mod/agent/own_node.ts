import type { ClusterState, Host, Node, NodeHistory, Sightings } from "../../rules/model/mod.ts";
import { sightingsOf } from "../../rules/model/mod.ts";
import type { Settings } from "../config/settings.ts";
import { SightingsFile } from "../state/sightings_file.ts";

/** What one source has said of this node, kept past the Node's deletion and a change of address. */
export class OwnNode {
  /** Its last version, once it has been deleted from a cluster. */
  node?: Node;
  /** Whether the source has listed Nodes, so that a missing one means something. */
  isListed = false;
  readonly file: SightingsFile;
  #sightings?: Sightings;

  constructor(readonly settings: Settings) {
    this.file = new SightingsFile(settings.savedState.directory);
  }

  update(state: ClusterState): void {
    const { rules, manifests } = this.settings;
    this.node = state.nodes.get(rules.nodeName) ?? (manifests ? undefined : this.node);
  }

  /** Notes where the host has the Node's addresses now, and returns all that is known. */
  history(host: Host, hasSavedState: boolean): NodeHistory {
    if (this.#sightings === undefined) {
      const kept = this.file.read();
      this.#sightings = kept === undefined && hasSavedState ? [] : kept ?? null;
    }
    // Manifests that name no Node mean it; a cluster's Node may only have been deleted.
    if (this.settings.manifests && !this.node?.addresses.length) this.#sightings = [];
    else if (this.#sightings || this.node || this.isListed) {
      this.#sightings = sightingsOf(this.node, host, this.#sightings ?? []);
    }
    this.file.save(this.#sightings);
    return { formerNode: this.node, sightings: this.#sightings };
  }
}
