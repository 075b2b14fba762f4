/**
 * Notices when DNS pods come back from being cut off from the API server. Such a pod answers probes
 * long before its watch works again, and meanwhile gives the addresses that it knew before.
 */
import { podsOnFaultyNodes } from "../../rules/dns/mod.ts";
import type { Ruleset } from "../../rules/nft/mod.ts";
import type { Backend } from "../../rules/select/mod.ts";
import { LONGEST_LAG_MS } from "./corrections.ts";
import type { SavedClusterIPs } from "./saved_cluster_ips.ts";

export class LostWatches {
  #podsOnFaultyNodes: readonly string[] = [];
  /** Whether a DNS pod in use is on this node or a peer, and so depends on the same uplink. */
  #hasPodOnSite = false;
  /** Such a pod shares the agent's outage, or did until just now. */
  #sharesOutage = false;
  /** The last agent ended while a pod was cut off or catching up. It may have come back since. */
  #wasLeftLagging: boolean;
  /** Runs from a pod's return until its watch must be working again. */
  #catchingUp?: ReturnType<typeof setTimeout>;

  constructor(
    private readonly subject: { readonly service: string; readonly clusterIP: string },
    private readonly owner: { readonly lagging: SavedClusterIPs; isOffline(): boolean },
    private readonly podsAreBack: () => void,
  ) {
    this.#wasLeftLagging = owner.lagging.has(subject.clusterIP);
  }

  /** Whether a DNS pod came back so recently that its watch of the API server may not work yet. */
  get isCatchingUp(): boolean {
    return this.#catchingUp !== undefined;
  }

  /** Whether the uplink is down and a DNS pod in use needs it, so that the pod hears no change. */
  get isCutOff(): boolean {
    return this.#hasPodOnSite && this.owner.isOffline();
  }

  committed(ruleset: Ruleset, inUse: readonly Backend[]): void {
    const before = this.#podsOnFaultyNodes;
    this.#podsOnFaultyNodes = podsOnFaultyNodes(ruleset, this.subject.service);
    this.#hasPodOnSite = inUse.some(({ endpoint }) => ruleset.state.nodes.has(endpoint.node ?? ""));
    const hasReturned = before.some((each) => !this.#podsOnFaultyNodes.includes(each));
    if (hasReturned || this.#wasLeftLagging) this.#noticeReturn();
    this.noticeOutageEnd();
    this.#save();
  }

  /**
   * Call after each pause between probes. Only an outage that outlasts one counts, since every
   * agent is offline for a moment as it starts.
   */
  rested(): void {
    this.#sharesOutage ||= this.isCutOff;
    this.noticeOutageEnd();
    this.#save();
  }

  /** An outage may end with no commit, so call this before the probes stop. */
  noticeOutageEnd(): void {
    if (!this.#sharesOutage || this.owner.isOffline()) return;
    this.#sharesOutage = false;
    this.#noticeReturn();
  }

  close(): void {
    clearTimeout(this.#catchingUp);
  }

  #noticeReturn(): void {
    this.#wasLeftLagging = false;
    clearTimeout(this.#catchingUp);
    this.#catchingUp = setTimeout(() => {
      this.#catchingUp = undefined;
      this.#save();
    }, LONGEST_LAG_MS);
    this.podsAreBack();
  }

  #save(): void {
    const mayLag = this.isCatchingUp || this.#sharesOutage || this.#podsOnFaultyNodes.length > 0;
    this.owner.lagging.set(this.subject.clusterIP, mayLag);
  }
}
