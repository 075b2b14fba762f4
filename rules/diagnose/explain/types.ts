/** The input and the result of a trace, which is what `explain` prints. */
import type { DnsStatus } from "../../dns/status.ts";
import type { Protocol, Service } from "../../model/mod.ts";
import type { VipStatus } from "../../vip/status.ts";
import type { EndpointUse } from "../service_reports.ts";

export interface TraceQuestion {
  readonly target: string;
  /** The client's address, or `node`. */
  readonly from: string;
  /** The default is TCP, unless the target has no port number and its port is not TCP. */
  readonly protocol?: Protocol;
}

export interface ResolvedTarget {
  readonly connection: Connection;
  readonly steps: readonly Step[];
  /** The Service that was named, if the client is outside the cluster. */
  readonly fromOutside?: Service;
  /** Set if that client has no address to connect to. `connection` then has the cluster IP. */
  readonly closed?: Verdict;
}

export interface Connection {
  readonly address: string;
  readonly port: number;
  readonly protocol: Protocol;
  /** The client's address, in the same family, or `node`. */
  readonly from: string;
}

export interface HostRoute {
  /** The destination is one of the node's own addresses. */
  readonly own: boolean;
  readonly interface?: string;
  readonly viaGateway: boolean;
  /** The address that the node sends from. */
  readonly source?: string;
}

/**
 * What a trace can learn from the node. Each member is absent if the trace is made on another
 * machine, or cannot read it.
 */
export interface Machine {
  /** Returns undefined if the node has no route to the address. */
  readonly routeTo?: (address: string) => HostRoute | undefined;
  /** The affinity tokens that the kernel remembers for the client. */
  readonly tokens?: readonly string[];
  /** The subnets of the node's Ethernet interfaces. */
  readonly subnets?: readonly string[];
  /** The running agent makes the trace, so the settings are the ones in effect. */
  readonly hasAgent?: boolean;
  readonly announced?: readonly VipStatus[];
  readonly dns?: DnsStatus;
}

export interface Step {
  readonly topic:
    | "target"
    | "resolver"
    | "client"
    // The active node for a VIP.
    | "holder"
    | "service"
    | "ranges"
    | "policy"
    | "topology"
    | "overrides"
    | "affinity"
    | "source"
    | "replies";
  readonly text: string;
}

export interface TracedEndpoint extends EndpointUse {
  /** The fraction of new connections that it gets, from 0 to 1. */
  readonly share: number;
  readonly masqueraded?: boolean;
  /** The source address that the endpoint sees, if it is known. */
  readonly sees?: string;
  /** Both ends are on other hosts and nothing is masqueraded, so replies may not pass this node. */
  readonly repliesMayBypass?: true;
}

/**
 * `untouched` means that no Service matches, so the host's own routes and listeners decide.
 * `elsewhere` means that an outside client enters by another node.
 */
export type Outcome =
  | "forwarded"
  | "relayed"
  | "refused"
  | "dropped"
  | "unreachable"
  | "untouched"
  | "elsewhere";

export interface Verdict {
  readonly service?: string;
  readonly steps: readonly Step[];
  readonly endpoints: readonly TracedEndpoint[];
  readonly outcome: Outcome;
  readonly summary: string;
  readonly fix?: string;
}

export interface Trace extends Verdict {
  readonly connection: Connection;
  /** How the rules classify the client. This is absent if they cannot recognise pods. */
  readonly client?: "node" | "pod" | "outside";
  /** The address that the client sends from, if it is known. */
  readonly source?: string;
  /** For a Service's name and an outside client: whether the trace shows that the client fails. */
  readonly clientFails?: boolean;
}
