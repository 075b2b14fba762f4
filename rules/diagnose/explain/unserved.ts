/** Traces a packet that matches no frontend, and suggests what its sender may have meant. */
import { cidrContains, familyOf, inFamily, LOOPBACK } from "../../model/address.ts";
import { isAnnounced, type Service } from "../../model/mod.ts";
import { FAMILY_NAMES } from "../../model/objects.ts";
import { distinct } from "../../model/values.ts";
import type { Ruleset } from "../../nft/mod.ts";
import { type Frontend, frontendId } from "../../select/mod.ts";
import { listed, TIMES_OUT } from "../words.ts";
import { type Client, isOwnAddress } from "./client.ts";
import type { Connection, Machine, Outcome, Verdict } from "./types.ts";

interface Hint {
  readonly service?: string;
  readonly text: string;
  readonly fix?: string;
}

const ROUTED = "edgeproxy leaves it alone, and it is routed like any other.";
const DELIVERED = "edgeproxy leaves it to whatever listens on the node itself.";

/** Finds the Service that puts this address in the set of cluster IPs. */
export function clusterIpOwner(ruleset: Ruleset, address: string): Service | undefined {
  for (const frontend of ruleset.table(familyOf(address))?.claims.winners() ?? []) {
    if (frontend.type === "clusterIP" && frontend.address === address) return frontend.service;
  }
}

/** Whether this node takes part in the election for the address. */
function isVip({ state, context: { lan } }: Ruleset, address: string): boolean {
  return lan !== undefined &&
    state.services.values().some((each) =>
      each.loadBalancerIPs?.includes(address) && isAnnounced(each, address, lan)
    );
}

/** Only the agent knows which node is active. Without it, the trace is for the one that is. */
function isActiveVip(ruleset: Ruleset, address: string, { hasAgent, announced }: Machine): boolean {
  return hasAgent
    ? announced?.find((each) => each.address === address)?.state === "held"
    : isVip(ruleset, address);
}

export function unserved(ruleset: Ruleset, connection: Connection, machine: Machine): Verdict {
  const { address } = connection;
  const { context } = ruleset;
  const family = familyOf(address);
  const isOwn = isOwnAddress(address, context, machine);
  const untouched = isOwn ? DELIVERED : ROUTED;
  if (!ruleset.table(family)) {
    const text = `edgeproxy serves no ${FAMILY_NAMES[family]} on this node.`;
    return verdict("untouched", untouched, { text, fix: "edgeproxy doctor says why." });
  }

  const hint = serviceHint(ruleset, connection) ??
    (isOwn ? nodeHint(ruleset, connection) : undefined);
  if (hint && isActiveVip(ruleset, address, machine)) {
    return verdict(
      "refused",
      "A VIP refuses every port that its Service lacks.",
      hint,
    );
  }
  const range = context.serviceCIDRs.find((cidr) => cidrContains(cidr, address));
  if (isOwn || !(range || clusterIpOwner(ruleset, address))) {
    const fallback = { text: "No Service has this address and port." };
    return verdict("untouched", untouched, hint ?? endpointHint(ruleset, address) ?? fallback);
  }
  const unallocated = {
    text: `${address} is in the Service range ${range}, but no Service has it.`,
    fix:
      "The client may have cached the address of a deleted or recreated Service: see edgeproxy services.",
  };
  const [outcome, summary]: [Outcome, string] = clusterIpOwner(ruleset, address)
    ? ["refused", "A cluster IP refuses every port that its Service lacks."]
    : ["dropped", `It would otherwise leave by the default route. ${TIMES_OUT}`];
  return verdict(outcome, summary, hint ?? unallocated);
}

export function unservedLoopback(
  { address, protocol, port }: Connection,
  client: Client,
  nodePort: Frontend | undefined,
): Verdict {
  if (!client.isNode) {
    return verdict("untouched", "It never leaves the client.", {
      text: `${address} is the client's own loopback address.`,
      fix: "Use one of the node's addresses.",
    });
  }
  if (!nodePort) {
    return verdict("untouched", DELIVERED, {
      text: `No Service has the NodePort ${port}/${protocol}.`,
    });
  }
  const { key } = nodePort.service;
  const couldBeRelayed = protocol === "tcp" && address === LOOPBACK[familyOf(address)];
  const otherwise = couldBeRelayed ? ", or add localhost to nodePortAddresses" : "";
  return verdict("untouched", DELIVERED, {
    service: key,
    text: `${port}/${protocol} is a NodePort of ${key}, but ` +
      (couldBeRelayed
        ? "NodePorts are not served on localhost."
        : "on loopback only TCP to 127.0.0.1 and ::1 can be served."),
    fix: `Use one of the node's addresses${otherwise}.`,
  });
}

function verdict(outcome: Outcome, summary: string, { service, text, fix }: Hint): Verdict {
  return { service, steps: [{ topic: "service", text }], endpoints: [], outcome, summary, fix };
}

/** If a Service has the address, then either the port is wrong or the Service is left out. */
function serviceHint(ruleset: Ruleset, { address, port, protocol }: Connection): Hint | undefined {
  const services = [...ruleset.state.services.values()].filter((each) =>
    [each.clusterIPs, each.externalIPs, each.loadBalancerIPs].some((ips) => ips?.includes(address))
  );
  if (!services.length) return;
  const exact = services.find(({ ports }) =>
    ports.some((each) => each.port === port && each.protocol === protocol)
  );
  if (exact) return leftOutHint(ruleset, exact, address);

  const ports = services.flatMap((each) => each.ports);
  const other = ports.find((each) => each.port === port)?.protocol;
  const names = distinct(ports.map((each) => `${each.port}/${each.protocol}`));
  const owners = listed(services.map(({ key }) => key));
  const choice = `${names.length > 1 ? "one of " : ""}${listed(names) || "another Service"}`;
  const flag = other === "tcp" ? `leave out --${protocol}` : `add --${other}`;
  const hint = other ? ` To ask about ${other.toUpperCase()}, ${flag}.` : "";
  return {
    service: services[0].key,
    text: `${address} belongs to ${owners}, with no port ${port}/${protocol}.`,
    fix: `Use ${choice}, or add the port to the Service.${hint}`,
  };
}

function leftOutHint(
  ruleset: Ruleset,
  { key, clusterIPs, externalIPs }: Service,
  address: string,
): Hint {
  const family = familyOf(address);
  const fix = ruleset.context.settings.ignoresExternalIps && externalIPs?.includes(address)
    ? "The feature gate AllowServiceExternalIPs is off. Use a load balancer IP, or turn it on."
    : inFamily(family, clusterIPs).length
    ? ruleset.problemsOf(key).map(({ message }) => `${message}.`).join(" ")
    : `Give it an ${FAMILY_NAMES[family]} cluster IP, without which that family is not served.`;
  return {
    service: key,
    text: `${key} asks for this address and port, but is not served there.`,
    fix: fix || undefined,
  };
}

function nodeHint(ruleset: Ruleset, { address, port, protocol }: Connection): Hint {
  const family = familyOf(address);
  const key = ruleset.table(family)?.claims.winner(frontendId(undefined, protocol, port))?.service
    .key;
  if (key) {
    const served = inFamily(family, ruleset.context.nodePortAddresses);
    const add = served.length ? `Use ${listed(served)}, or add` : "Add";
    return {
      service: key,
      text: `${port}/${protocol} is a NodePort of ${key}, but ${address} does not serve NodePorts.`,
      fix: `${add} a range with ${address} to nodePortAddresses.`,
    };
  }
  for (const service of ruleset.state.services.values()) {
    if (service.healthCheckNodePort === port && protocol === "tcp") {
      const text =
        `${port} is the health check port of ${service.key}, which the agent answers on the addresses that serve NodePorts.`;
      return { service: service.key, text };
    }
    if (service.ports.some((each) => each.nodePort === port && each.protocol === protocol)) {
      return leftOutHint(ruleset, service, address);
    }
  }
  return {
    text: `${address} is this node's, and no Service has the NodePort ${port}/${protocol}.`,
  };
}

function endpointHint({ state }: Ruleset, address: string): Hint | undefined {
  const services = listed([...state.servicesWith([address])]);
  if (services) {
    return { text: `${address} is not a Service's address, but an endpoint of ${services}.` };
  }
}
