/** What a trace is asked, what it may ask of the machine, and what it answers. */
import type { Protocol } from "../../model/mod.ts";
import type { VipStatus } from "../../vip/status.ts";
import type { EndpointUse } from "../service_reports.ts";

export interface Connection {
  readonly address: string;
  readonly port: number;
  readonly protocol: Protocol;
  /** An address of the same family, or `node`. */
  readonly from: string;
}

export interface HostRoute {
  /** The address is one of the node's own. */
  readonly own: boolean;
  readonly interface?: string;
  readonly viaGateway: boolean;
  /** The address that the node sends from. */
  readonly source?: string;
}

/** Each is absent where the trace is not made on the node, or without the right to ask. */
export interface Machine {
  /** Undefined where the node has no route. */
  readonly routeTo?: (address: string) => HostRoute | undefined;
  /** The affinity tokens that the kernel remembers for the client. */
  readonly tokens?: readonly string[];
  readonly announced?: readonly VipStatus[];
}

export interface Step {
  readonly topic:
    | "target"
    | "client"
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
  /** Of new connections, from 0 to 1. */
  readonly share: number;
  readonly masqueraded?: boolean;
  /** The source address that the endpoint sees, where that can be told. */
  readonly sees?: string;
  /** Neither end is behind this node, and nothing brings the replies back through it. */
  readonly repliesMayBypass?: true;
}

/** `untouched` is no Service's: edgeproxy leaves it to the host's routes and listeners. */
export type Outcome = "forwarded" | "relayed" | "refused" | "dropped" | "unreachable" | "untouched";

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
  /** What the rules take the client for. Absent where they cannot tell pods from others. */
  readonly client?: "node" | "pod" | "outside";
  /** The address that the client sends from, where that can be told. */
  readonly source?: string;
}
