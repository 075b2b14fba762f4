import { warnOfKubeProxyLeftovers } from "../setup/agent_start.ts";
import type { Observer } from "./observer.ts";

/** Looks for kube-proxy's rules once, when it can no longer delay ours. */
export class LeftoverWarning implements Observer {
  #looked?: Promise<void>;

  committed(): void {
    this.#looked ??= warnOfKubeProxyLeftovers();
  }
}
