import type { ClusterObject, Kind, Node, Problem } from "../../rules/model/mod.ts";
import type { Lifetimes } from "../kube/credentials/credentials.ts";
import type { Sink } from "../kube/watch/resource.ts";

export interface SourceStatus {
  readonly type: "cluster" | "manifests";
  /** The server's URL or the manifests' path. */
  readonly location: string;
  /** Whether changes are arriving as they happen. */
  readonly connected: boolean;
  /** The kinds for which they are not. Only Services and EndpointSlices decide `connected`. */
  readonly behind?: readonly Kind[];
  /** Milliseconds since 1970 when the source was last heard to be in order. */
  readonly lastContact?: number;
  /** When the server or the way to it ended the last good connection, while there is no other. */
  readonly lostAt?: number;
  /** All that changed before this has arrived. Where nothing delays changes, it is `lastContact`. */
  readonly currentAt?: number;
  /** How long `currentAt` may stand still on a link that keeps up, where pings set the pace. */
  readonly proofPeriodMs?: number;
  /** What is wrong now, with its fix. */
  readonly error?: string;
}

/** Single Nodes of a cluster, whose whole list may be a fleet's. */
export interface NodesByName {
  /** Undefined if there is none. Rejects if the cluster cannot be asked. */
  find(name: string): Promise<Node | undefined>;
  /** Has these delivered too from now on, in place of those that were named before. */
  follow(names: readonly string[]): void;
  /** It changes whenever the kubelet of a Node that is being delivered reports. */
  heartbeat(name: string): number | undefined;
}

export interface Source {
  readonly nodes?: NodesByName;
  /** Delivers until `signal` aborts, and retries for ever. */
  watch(sink: Sink, signal: AbortSignal): Promise<void>;
  /** Everything, once. Throws an OperatorError rather than retry. */
  list(): Promise<ClusterObject[]>;
  status(): SourceStatus;
  /** Of the credentials that the next connection would use. */
  lifetimes?(): Lifetimes | undefined;
  /** Gets a sign of life, unless one was asked for within `ms`. Never rejects. */
  confirm?(ms: number): Promise<void>;
  /** Tells the Service's owner, where there is a way to. Never throws and never waits. */
  report(problem: Problem, serviceUid: string | undefined): void;
}
