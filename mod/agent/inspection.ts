import type { Inspectable } from "../inspect/view.ts";
import { ControlSocket } from "../serve/control_socket.ts";

/** Lets `status`, `services`, `explain` and `diff` reach the agent. It never throws. */
export function startInspection(agent: Inspectable, runtimeDirectory: string): { close(): void } {
  return new ControlSocket(runtimeDirectory, async (request) => {
    // Most agents are never asked, and should not carry the code.
    const { replyTo } = await import("../inspect/replies.ts");
    return replyTo(request, agent);
  });
}
