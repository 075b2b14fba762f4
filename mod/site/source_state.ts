import type { AgentContext } from "../feature/feature.ts";
import type { NodeFacts } from "../feature/observer.ts";

/** Whether the state is the source's, and is being kept up. */
export function isSourceConnected(
  { isSaved }: NodeFacts,
  agent: Pick<AgentContext, "view">,
): boolean {
  return !isSaved && agent.view().source?.connected === true;
}
