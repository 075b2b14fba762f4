/**
 * Answers for Services' names while the cluster's DNS cannot. See docs/reference/dns.md.
 *
 * - `agent.ts` finds the DNS Service, and `fallback.ts` gives each cluster IP a `standby.ts`.
 * - That probes the DNS pods (`health.ts`), and redirects their queries when none answers.
 * - `server/` answers them. It is loaded at the first takeover.
 *
 * The records and the nftables rules are made in rules/dns/.
 */
import type { Feature } from "../feature/feature.ts";
import { DNS_SETTINGS } from "./settings.ts";

export const DNS: Feature = {
  ...DNS_SETTINGS,
  commands: [],
  concerns: ["ClusterDnsDown", "DnsProbesBlocked", "DnsFallbackFailed"],
  loadAgent: () => import("./agent.ts"),
  loadDiagnosis: () => import("./diagnosis.ts"),
};
