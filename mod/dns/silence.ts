/**
 * Tells a DNS pod that is dead from one that a network policy hides from the node alone. Taking over
 * from the second would harm a working cluster, so conntrack is asked how the clients have fared.
 */
import { DNS_PORT, judgeSilence, type PodVerdict } from "../../rules/dns/mod.ts";
import { familyOf } from "../../rules/model/mod.ts";
import type { Flow } from "../../rules/nft/mod.ts";
import type { Backend } from "../../rules/select/mod.ts";
import type { StateDirectories } from "../config/settings.ts";
import { FlowReader } from "../dataplane/flow_reader.ts";
import { DNS_BLOCKED_FILE } from "../state/files.ts";
import { SavedClusterIPs } from "./saved_cluster_ips.ts";

export class SilenceJudge {
  /** The cluster IPs whose pods have answered clients while ignoring probes. */
  readonly #blocked: SavedClusterIPs;
  readonly #searches = new Map<string, Promise<Flow[]>>();

  /** `#blocked` is saved, since it cannot be found out again while the queries are redirected. */
  constructor(directories: StateDirectories, private readonly isOffline: () => boolean) {
    this.#blocked = new SavedClusterIPs(directories, DNS_BLOCKED_FILE);
  }

  /** Whether the cluster's word that a pod is ready is the best evidence that there will be. */
  trustsCluster(clusterIP: string): boolean {
    return this.isBlocked(clusterIP) && !this.isOffline();
  }

  /** The clients' flows to the cluster IP. Pods that fall silent together share one search. */
  flowsTo(clusterIP: string): Promise<Flow[]> {
    let search = this.#searches.get(clusterIP);
    if (search) return search;
    const reader = new FlowReader();
    const isQuery = ({ address, port }: Flow): boolean =>
      address === clusterIP && port === DNS_PORT;
    search = reader.search(familyOf(clusterIP), "udp", isQuery).finally(() => {
      reader.close();
      this.#searches.delete(clusterIP);
    });
    this.#searches.set(clusterIP, search);
    return search;
  }

  /**
   * Judges a pod that has ignored a probe. `earlier` has the flows that conntrack held early in that
   * probe, so any other flow began while the pod was silent.
   */
  async judge(
    clusterIP: string,
    pod: Backend,
    { earlier, usedToAnswer = false }: { earlier?: readonly Flow[]; usedToAnswer?: boolean } = {},
  ): Promise<PodVerdict | undefined> {
    const known = new Set(earlier?.map(({ id }) => id));
    const flows = (await this.flowsTo(clusterIP))
      .filter((flow) => flow.replyAddress === pod.address && flow.replyPort === pod.port)
      .map(({ id, answered }) => ({ answered, isOld: known.has(id) }));
    const verdict = judgeSilence(flows, {
      usedToAnswer,
      wasBlocked: this.isBlocked(clusterIP),
      isOffline: this.isOffline(),
    });
    if (verdict === "blocked") this.setBlocked(clusterIP, true);
    return verdict;
  }

  isBlocked(clusterIP: string): boolean {
    return this.#blocked.has(clusterIP);
  }

  setBlocked(clusterIP: string, isBlocked: boolean): void {
    this.#blocked.set(clusterIP, isBlocked);
  }

  close(): Promise<void> {
    return this.#blocked.flush();
  }
}
