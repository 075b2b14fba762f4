/**
 * LoadBalancer addresses on the LAN. The controller allocates each VIP, and the agents elect the
 * node that answers ARP and NDP for it. The manual's page is docs/reference/vips.md.
 */
import type { Command } from "../feature/command.ts";
import type { Feature } from "../feature/feature.ts";
import { VIP_SETTINGS } from "./settings.ts";

const CONTROLLER: Command = {
  name: "controller",
  summary: "Give LoadBalancer Services their addresses, from pools",
  details: "For Services of the class edgeproxy/lan, which agents with --announce then answer " +
    "for. A cluster needs one, with no privileges on its node. Several may run at once.",
  examples: ["edgeproxy controller --address-pools 192.168.1.200-192.168.1.220"],
  isDaemon: true,
  start: async ({ loaded }) => (await import("./controller/command.ts")).controller(loaded),
};

export const VIP: Feature = {
  ...VIP_SETTINGS,
  commands: [CONTROLLER],
  concerns: ["NotAnnounced"],
  loadAgent: () => import("./agent.ts"),
  loadDiagnosis: () => import("./diagnosis.ts"),
};
