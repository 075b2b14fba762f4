/**
 * Renders the rules that reset open TCP connections to the endpoints of a node that is down. Every
 * packet passes them, so they exist only while there is such an endpoint.
 *
 * Deleting the conntrack entries would not do. The next segment would be left untranslated if it is
 * a FIN, or if `nf_conntrack_tcp_loose` is off, and the client would go on waiting.
 */
import type { Family } from "../../model/mod.ts";
import { type Backend, FIELD_SEPARATOR, type Frontend } from "../../select/mod.ts";
import * as nft from "../json.ts";
import { DOWN_SETS } from "../names.ts";
import type { ChainSpec, Element } from "../parts.ts";
import { refuse } from "./frontend_rules.ts";
import { frontendKey, keyedByFrontend, SCOPES } from "./maps.ts";
import { scopeOf } from "./pick.ts";
import { whileLeased } from "./precedence.ts";

/**
 * After conntrack and before DNAT, so that the reset comes from the address that the client called.
 * With br_netfilter the kernel may send it straight out, without translating it back.
 */
const PRIORITY = -110;

export interface ResetRules {
  readonly chains: readonly ChainSpec[];
  readonly elements: readonly Element[];
}

/** Returns undefined if the frontend has no connections to reset. */
export function renderResets(frontend: Frontend): ResetRules | undefined {
  const { family, id, servicePort, selection: { onDownNodes } } = frontend;
  if (!onDownNodes || servicePort.protocol !== "tcp") return undefined;
  const [set, reset] = [DOWN_SETS[scopeOf(frontend)], resetChain(family)];
  // The key has the frontend too, since another Service may list a live pod at the same address.
  const elementOf = ({ address }: Backend): Element => (
    { set, key: address + FIELD_SEPARATOR + id }
  );
  return {
    chains: (["prerouting", "output"] as const).map((name) => ({
      name: `reset-${name}`,
      build: () => ({
        hook: { name, priority: PRIORITY, type: "filter" },
        // Without the agent nothing would remove these rules when the node returns.
        ...whileLeased([nft.goto(reset.name)]),
        chains: [reset],
      }),
    })),
    elements: onDownNodes.map(elementOf),
  };
}

/** An unanswered connection is not reset. Its entry is swept, and its next SYN finds another pod. */
function resetChain(family: Family): ChainSpec {
  return {
    name: "reset",
    build: () => ({
      // ct state established  ct reply ip saddr . KEY @down-endpoints  goto refuse
      rules: SCOPES.map((scope) => [
        nft.hasState("established"),
        nft.isIn(
          nft.concat(nft.replySaddr(family), ...frontendKey(family, scope).concat),
          DOWN_SETS[scope],
        ),
        nft.goto(refuse.name),
      ]),
      chains: [refuse],
      sets: SCOPES.map((scope) => {
        const { name, key } = keyedByFrontend(family, scope, DOWN_SETS[scope]);
        return { name, key: [nft.addressType(family), ...key] };
      }),
    }),
  };
}
