/** The client of the agent's control socket, which `status` and the other commands use. */
import { once } from "node:events";
import http from "node:http";
import { text } from "node:stream/consumers";
import { fromJson } from "../log/json.ts";
import { describeError, OperatorError } from "../log/mod.ts";
import { controlSocketPath, type Reply } from "./control_socket.ts";

const OUT_OF_REACH = ["ECONNREFUSED", "ENOTDIR", "ENOENT", "EACCES", "EPERM"];

/** No request reached an agent, so the caller may fall back on the saved state. */
export class AgentOutOfReach extends OperatorError {
  constructor(path: string, readonly isForbidden: boolean, cause: unknown) {
    super(
      isForbidden
        ? `This user may not open ${path}`
        : `No agent is running: nothing answers on ${path}`,
      {
        fix: isForbidden
          ? "Run the command as root, or as the agent's user"
          : "Start it (systemctl start edgeproxy). If it runs in a pod, run the command there with " +
            "kubectl exec. If it uses another runtime directory, set RUNTIME_DIRECTORY",
        cause,
      },
    );
  }
}

/** Returns the agent's report, or throws the error that it gave instead. */
export async function reportFromAgent<Report>(
  runtimeDirectory: string,
  request: unknown,
  timeoutMs?: number,
): Promise<Report> {
  const reply = await askAgent(runtimeDirectory, request, timeoutMs) as Reply<Report>;
  if ("error" in reply) throw new OperatorError(reply.error, { fix: reply.fix });
  return reply.report;
}

/** This avoids `fetch`, which bypasses the socket for the network wherever NO_PROXY matches. */
export async function askAgent(
  runtimeDirectory: string,
  request: unknown,
  timeoutMs = 60_000,
): Promise<unknown> {
  const path = controlSocketPath(runtimeDirectory);
  const signal = AbortSignal.timeout(timeoutMs);
  try {
    const call = http.request({ socketPath: path, method: "POST", agent: false, signal });
    const [reply] = await once(call.on("error", () => {}).end(JSON.stringify(request)), "response");
    return fromJson(await text(reply));
  } catch (cause) {
    const { code = "", syscall } = cause as { code?: string; syscall?: string };
    if (OUT_OF_REACH.includes(code)) {
      throw new AgentOutOfReach(path, code === "EACCES" || code === "EPERM", cause);
    }
    if (syscall === "connect") {
      throw new OperatorError(`Cannot open ${path}: ${describeError(cause)}`, {
        fix: "Set RUNTIME_DIRECTORY to the agent's runtime directory",
      });
    }
    const what = signal.aborted
      ? `gave no answer in ${timeoutMs / 1000}s`
      : "hung up without an answer";
    throw new OperatorError(`The agent on ${path} ${what}`, {
      fix: "After an upgrade, restart the agent. Otherwise try again, and read its log",
      cause,
    });
  }
}
