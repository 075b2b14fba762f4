/** Which tracked flows the rules would no longer send where they go. */
import type { FrontendChange } from "./claims.ts";
import { isWithdrawn, type Target } from "./endpoints.ts";
import { type Frontend, frontendId, targetsInUse } from "./frontends.ts";
import type { Protocol } from "./model.ts";
import type { NodeContext } from "./node_context.ts";
import type { Ruleset } from "./ruleset.ts";

export interface Flow {
  readonly protocol: Protocol;
  /** What the client sent to. */
  readonly address: string;
  readonly port: number;
  /** Where replies are expected from. */
  readonly replyAddress: string;
  readonly replyPort: number;
  readonly answered: boolean;
}

/** UDP has no end of connection, so a busy flow would stay with a dead endpoint for ever. */
export function mayStrandFlows({ before, after }: FrontendChange): boolean {
  if ((after ?? before)?.servicePort.protocol !== "udp") return false;
  if (!before || !after) return true;
  const stillServing = new Set(after.serving.map(targetKey));
  return before.serving.some((target) => !stillServing.has(targetKey(target)));
}

/** `formerIds` are those of UDP frontends that have gone since the last sweep. */
export function isStale(flow: Flow, ruleset: Ruleset, formerIds: ReadonlySet<string>): boolean {
  const { protocol, address, port } = flow;
  const translated = flow.replyAddress !== address || flow.replyPort !== port;
  // An open connection outlives its endpoint; only one that began without our rules is stuck.
  if (protocol !== "udp" && (flow.answered || translated)) return false;

  const frontend = ruleset.find(address, protocol, port);
  if (frontend) return !keepsFlow(frontend, flow, ruleset.context);
  const onNodePortAddress = ruleset.context.nodePortAddresses.includes(address);
  return translated &&
    (formerIds.has(frontendId(address, protocol, port)) ||
      onNodePortAddress && formerIds.has(frontendId(undefined, protocol, port)));
}

function keepsFlow(frontend: Frontend, flow: Flow, context: NodeContext): boolean {
  const target = frontend.serving
    .find(({ endpoint, port }) =>
      endpoint.address === flow.replyAddress && port === flow.replyPort
    );
  return target !== undefined &&
    (!isWithdrawn(target, flow.protocol, context) || targetsInUse(frontend).includes(target));
}

function targetKey({ endpoint, port }: Target): string {
  return `${endpoint.address} ${port}`;
}
