/** Other software's rules, in just enough detail to follow their jumps and verdicts. */

export interface FirewallRule {
  /** For nftables; iptables-legacy has none. */
  readonly handle?: number;
  /** `translated`: every packet of a connection that was sent to another destination. */
  readonly matches: "all" | "translated" | "some";
  /** A reject counts as a drop. */
  readonly verdict?: "accept" | "drop" | "return" | "jump" | "goto";
  /** Where a jump or goto leads. */
  readonly target?: string;
}

export interface FirewallChain {
  readonly name: string;
  /** Present on the chains that the kernel itself calls. */
  readonly base?: { readonly forward: boolean; readonly policy: "accept" | "drop" };
  readonly rules: FirewallRule[];
}

export const FORWARD_HOOK = 2;

const STATE_FLAG = 1, STATUS_FLAG = 1 << 6;
const STATE_DNAT = 1 << 7;
export const STATUS_DNAT = 1 << 5;

/** How far an iptables match narrows a rule. Both back ends hand over the same bytes. */
export function xtMatchBreadth(name: string, info: DataView): FirewallRule["matches"] {
  if (name === "comment") return "all";
  if (name !== "conntrack" || info.byteLength < 154) return "some";
  // struct xt_conntrack_mtinfo2 and 3
  const [flags, inverted, states, statuses] = [146, 148, 150, 152]
    .map((at) => info.getUint16(at, true));
  const byState = (flags & 0x1fff) === STATE_FLAG && states & STATE_DNAT;
  const byStatus = (flags & 0x1fff) === STATUS_FLAG && statuses & STATUS_DNAT;
  return !inverted && (byState || byStatus) ? "translated" : "some";
}

export function narrowest(breadths: readonly FirewallRule["matches"][]): FirewallRule["matches"] {
  if (breadths.includes("some")) return "some";
  return breadths.includes("translated") ? "translated" : "all";
}
