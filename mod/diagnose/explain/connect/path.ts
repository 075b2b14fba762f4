/** Decides what to test: for which clients, through which frontends, and to which endpoints. */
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
import type { HostInspector, LinkRoute } from "./host_inspector.ts";
import { placeName } from "./report.ts";

/** This makes four rounds of attempts, and is well under the size of the neighbour table. */
const MOST_ENDPOINTS = 256;

export type Ask = <Q extends RulesetQuestion>(question: Q) => Promise<Reports[Q["command"]]>;
export type PathEndpoint = EndpointUse & Pick<TracedEndpoint, "masqueraded">;

/** A client to check: the one given by `--from`, or an assumed pod or outside client. */
export interface Sender {
  readonly name: string;
  readonly isPod: boolean;
  /** This is false for an assumed client. */
  readonly isGiven: boolean;
  readonly address?: string;
  /** The route back to the client, whose packets are assumed to arrive on its interface. */
  readonly route?: LinkRoute;
  readonly endpoints: readonly PathEndpoint[];
}

export interface Path {
  readonly host: HostInspector;
  readonly settings: Settings;
  readonly trace: Reports["explain"];
  readonly family: Family;
  /** The trace of the node's own connection to the same address. */
  readonly ownTrace: Trace;
  readonly service?: ServiceReport;
  /** The target's frontends that serve outside clients. */
  readonly frontends: readonly FrontendReport[];
  /** The endpoints to try: all that are in use, or a sample of them. */
  readonly endpoints: readonly PathEndpoint[];
  readonly senders: readonly Sender[];
  /** The client's network namespace, if it is a pod on this node that the command may enter. */
  readonly namespace?: number;
}

export async function pathOf(
  host: HostInspector,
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
    frontends: trace.client === "pod"
      ? []
      : externalFrontends(service, trace, "service" in parseTarget(target)),
    endpoints: sample(trace.endpoints, origin.node),
    senders: [],
    namespace: isFromNode({ host, trace }) ? undefined : host.namespaceOf(from),
  };
  if (outcome !== "forwarded") return path;
  if (from === "node") return { ...path, senders: assumedSenders(path) };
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

/** A Service's name means all of the port's external frontends. An address means only its own. */
function externalFrontends(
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

/**
 * Returns the endpoints in use. If there are too many, it takes one from each node in turn,
 * starting with this one, so that every route is covered.
 */
function sample<T extends PathEndpoint>(all: readonly T[], here: string): T[] {
  const inUse = all.filter((each) => each.inUse);
  if (inUse.length <= MOST_ENDPOINTS) return inUse;
  const ranked = [...Map.groupBy(inUse, ({ node }) => node)].flatMap(([node, group]) =>
    group.map((endpoint, i) => ({ endpoint, rank: node === here ? i - 0.5 : i }))
  );
  return ranked.sort((a, b) => a.rank - b.rank).slice(0, MOST_ENDPOINTS).map((e) => e.endpoint);
}

/**
 * Assumes typical clients where `--from` names none. The node's own connections pass no forward
 * chain, so they prove nothing about other clients.
 */
function assumedSenders(path: Path): Sender[] {
  const { host, trace: { connection, origin }, family, endpoints } = path;
  const frontend = path.frontends.find((each) => each.family === family);
  const lan = host.lanOf(
    frontend?.address ?? (frontend && path.trace.source) ?? connection.address,
  );
  const link = lan?.link ?? host.uplink(family);
  const outsider: Sender = {
    name: link ? `a client on ${link.name}` : "an outside client",
    isPod: false,
    isGiven: false,
    route: link && { own: false, index: link.index, link, source: lan?.source },
    endpoints: frontend
      ? sample(frontend.endpoints, origin.node)
        .map((each) => ({ ...each, masqueraded: frontend.policy !== "Local" }))
      : endpoints,
  };
  const isClusterIp = path.service?.frontends
    .some(({ type, address }) => type === "clusterIP" && address === connection.address);
  const pod = isClusterIp ? assumedPod(path, link) : undefined;
  return pod ? [...frontend ? [outsider] : [], pod] : [outsider];
}

function assumedPod({ host, settings, trace, endpoints }: Path, lan?: Link): Sender | undefined {
  const isLocalPod = ({ node, address }: PathEndpoint): boolean => {
    const route = host.routeTo(address);
    return node === trace.origin.node && !!route && !route.own && !route.gateway &&
      route.link !== lan;
  };
  const address = endpoints.find(isLocalPod)?.address;
  const endpointLinks = distinct(endpoints.map((each) => host.routeTo(each.address)?.link));
  const link = address ? host.routeTo(address)!.link : podBridges(settings, host.links)[0] ??
    host.links.find((each) =>
      each.kind === "veth" && each.running && !each.master &&
      ![lan, ...endpointLinks].includes(each)
    );
  return link && {
    name: `a pod on ${link.name}`,
    isPod: true,
    isGiven: false,
    address,
    route: { own: false, index: link.index, link },
    // This assumption is wrong if masqueradeAll is set, but only the agent knows that setting.
    endpoints: endpoints.map((each) => ({ ...each, masqueraded: false })),
  };
}
