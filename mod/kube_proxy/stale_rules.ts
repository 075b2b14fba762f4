import { FAMILIES } from "../../rules/model/mod.ts";
import type { Settings } from "../config/settings.ts";
import type { Dataplane } from "../dataplane/dataplane.ts";
import type { Committed } from "../dataplane/reconciler.ts";
import { log } from "../log/mod.ts";
import { DISPATCH_CHAINS, isKubeProxyWrite } from "./names.ts";

/**
 * Keeps a dead kube-proxy's rules from serving old endpoints once the agent has stopped, when they
 * would come first. It empties only the chain that leads to them, which any kube-proxy rewrites as
 * it starts; the rules that open a firewall or masquerade may still be relied on.
 */
export class StaleKubeProxyRules {
  /** Runs from a change of endpoints until kube-proxy writes anything. */
  #timer?: ReturnType<typeof setTimeout>;
  #heardAt = -Infinity;
  #isDone = false;

  constructor(
    private readonly dataplane: Dataplane,
    private readonly seesLeftovers: () => boolean,
    private readonly settings: () => Settings,
  ) {
    const mayBeAlive = (): void => {
      this.close();
      [this.#heardAt, this.#isDone] = [performance.now(), false];
    };
    dataplane.addListener({
      hear: (message) => isKubeProxyWrite(message) && mayBeAlive(),
      missed: mayBeAlive,
    });
  }

  committed(commit: Committed): void {
    if (this.#isDone || this.#timer !== undefined || commit.scope !== "partial") return;
    // A change of this node's own making is none that kube-proxy would follow.
    const isFromCluster = commit.confirmed?.some(({ kind }) => kind === "EndpointSlice");
    const settings = this.settings();
    if (!commit.changed || !isFromCluster || settings.manifests) return;
    // A kube-proxy that is this far behind fails its own health check.
    const patienceMs = 2 * settings.syncPeriodMs;
    // It may have taken this very change in first.
    if (performance.now() - this.#heardAt < patienceMs) return;
    this.#timer = setTimeout(() => this.#disarm(), patienceMs);
  }

  close(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
  }

  async #disarm(): Promise<void> {
    [this.#timer, this.#isDone] = [undefined, true];
    if (!this.seesLeftovers()) return;
    for (
      const chain of FAMILIES.flatMap((family) => DISPATCH_CHAINS.map((at) => ({ family, ...at })))
    ) {
      // The kernel refuses for the modes and families that kube-proxy did not use.
      await this.dataplane.apply([{ flush: { chain } }]).then(
        () =>
          log.info("kube-proxy has stopped following the cluster, so its chain is emptied", chain),
        () => {},
      );
    }
  }
}
