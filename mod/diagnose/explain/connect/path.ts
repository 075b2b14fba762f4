/** The path to try: whose connections it is about, by which addresses, and to which endpoints. */
import {
  type EndpointUse,
  type FrontendReport,
  parseTarget,
  type ServiceReport,
  type Trace,
  type TracedEndpoint,
} from "../../../../rules/diagnose/mod.ts";
import { distinct, type Family, familyOf } from "../../../../rules/model/mod.ts";
import type { Settings } from "../../../config/settings.ts";
import type { Link } from "../../../linux/net/links.ts";
import { podBridges } from "../../../setup/host_facts.ts";
import type { Reports, RulesetQuestion } from "../../protocol.ts";
import type { Host, Route } from "./host.ts";
import { placeName } from "./report.ts";

/** Four rounds of attempts, and well under what the neighbour table holds. */
const MOST_ENDPOINTS = 256;

export type Ask = <Q extends RulesetQuestion>(question: Q) => Promise<Reports[Q["command"]]>;
export type Endpoint = EndpointUse & Pick<TracedEndpoint, "masqueraded">;

/** A client other than the node: the one that was given, or a stand-in for those of a kind. */
export interface Sender {
  readonly name: string;
  readonly isPod: boolean;
  /** False for a stand-in. */
  readonly isGiven: boolean;
  readonly address?: string;
  /** The node's, back to it. It is assumed to come in the same way. */
  readonly route?: Route;
  readonly endpoints: readonly Endpoint[];
}

export interface Path {
  readonly host: Host;
  readonly settings: Settings;
  readonly trace: Reports["explain"];
  readonly family: Family;
  /** What would become of the node's own connection to the same address. */
  readonly ownTrace: Trace;
  readonly service?: ServiceReport;
  /** Those of the target's frontends that are for outside clients. */
  readonly doors: readonly FrontendReport[];
  /** The ones in use that are tried. */
  readonly endpoints: readonly Endpoint[];
  readonly senders: readonly Sender[];
  /** The client's, if it is a pod here that can be entered. */
  readonly namespace?: number;
}

export async function pathOf(
  host: Host,
  settings: Settings,
  target: string,
  trace: Reports["explain"],
  ask: Ask,
): Promise<Path> {
  const { connection, origin, outcome } = trace;
  const { from, protocol } = connection;
  const ownTrace = isFromNode({ host, trace })
    ? trace
    : await ask({ command: "explain", target: placeName(connection), from: "node", protocol });
  const [service] = trace.service
    ? (await ask({ command: "services", name: trace.service })).services
    : [];
  const path: Path = {
    host,
    settings,
    trace,
    family: familyOf(connection.address),
    ownTrace,
    service,
    doors: trace.client === "pod" ? [] : doorsOf(service, trace, "service" in parseTarget(target)),
    endpoints: sample(trace.endpoints, origin.node),
    senders: [],
    namespace: isFromNode({ host, trace }) ? undefined : host.namespaceOf(from),
  };
  if (outcome !== "forwarded") return path;
  if (from === "node") return { ...path, senders: standIns(path) };
  if (isFromNode(path)) return path;
  const isPod = trace.client === "pod" || path.namespace !== undefined;
  const { endpoints } = path;
  const route = host.routeTo(from);
  return {
    ...path,
    senders: [{ name: from, isPod, isGiven: true, address: from, route, endpoints }],
  };
}

export function isFromNode({ host, trace }: Pick<Path, "host" | "trace">): boolean {
  const { from } = trace.connection;
  return from === "node" || host.isOwn(from);
}

/** A name stands for all of a port's addresses, and an address for itself. */
function doorsOf(
  service: ServiceReport | undefined,
  { connection: { address, port, protocol, from } }: Trace,
  byName: boolean,
): FrontendReport[] {
  const all = service?.frontends.filter((each) => each.served && each.protocol === protocol) ?? [];
  const onPort = all.filter((each) => each.port === port && each.family === familyOf(address));
  const traced = onPort.find((each) => each.address === address) ??
    onPort.find(({ type }) => type === "nodePort");
  if (traced?.type !== "clusterIP") return traced ? [traced] : [];
  if (!byName) return [];
  return all.filter(({ type, portName, family }) =>
    type !== "clusterIP" && portName === traced.portName &&
    (from === "node" || family === traced.family)
  );
}

/** Those in use. Of too many, this node's and then the other nodes' in turn, to cover each way. */
function sample<T extends Endpoint>(all: readonly T[], here: string): T[] {
  const inUse = all.filter((each) => each.inUse);
  if (inUse.length <= MOST_ENDPOINTS) return inUse;
  const ranked = [...Map.groupBy(inUse, ({ node }) => node)].flatMap(([node, group]) =>
    group.map((endpoint, i) => ({ endpoint, rank: node === here ? i - 0.5 : i }))
  );
  return ranked.sort((a, b) => a.rank - b.rank).slice(0, MOST_ENDPOINTS).map((e) => e.endpoint);
}

/** The node's own connections pass no forward chain, so they say nothing of these clients'. */
function standIns(path: Path): Sender[] {
  const { host, trace: { connection, origin }, family, endpoints } = path;
  const door = path.doors.find((each) => each.family === family);
  const lan = host.lanOf(door?.address ?? (door && path.trace.source) ?? connection.address);
  const link = lan?.link ?? host.uplink(family);
  const outsider: Sender = {
    name: link ? `a client on ${link.name}` : "an outside client",
    isPod: false,
    isGiven: false,
    route: link && { own: false, index: link.index, link, source: lan?.source },
    endpoints: door
      ? sample(door.endpoints, origin.node)
        .map((each) => ({ ...each, masqueraded: door.policy !== "Local" }))
      : endpoints,
  };
  const isClusterIp = path.service?.frontends
    .some(({ type, address }) => type === "clusterIP" && address === connection.address);
  const pod = isClusterIp ? podStandIn(path, link) : undefined;
  return pod ? [...door ? [outsider] : [], pod] : [outsider];
}

function podStandIn({ host, settings, trace, endpoints }: Path, lan?: Link): Sender | undefined {
  const isLocalPod = ({ node, address }: Endpoint): boolean => {
    const route = host.routeTo(address);
    return node === trace.origin.node && !!route && !route.own && !route.gateway &&
      route.link !== lan;
  };
  const address = endpoints.find(isLocalPod)?.address;
  const backEnds = distinct(endpoints.map((each) => host.routeTo(each.address)?.link));
  const link = address ? host.routeTo(address)!.link : podBridges(settings, host.links)[0] ??
    host.links.find((each) =>
      each.kind === "veth" && each.running && !each.master && ![lan, ...backEnds].includes(each)
    );
  return link && {
    name: `a pod on ${link.name}`,
    isPod: true,
    isGiven: false,
    address,
    route: { own: false, index: link.index, link },
    // Unless masqueradeAll is set, which only the agent knows.
    endpoints: endpoints.map((each) => ({ ...each, masqueraded: false })),
  };
}
