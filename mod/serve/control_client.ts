/** The commands' end of the agent's socket. */
import { describeError, OperatorError } from "../log/mod.ts";
import { controlSocketPath } from "./control_socket.ts";

/** Nothing was asked, so the caller may look elsewhere. */
export class AgentOutOfReach extends OperatorError {
  constructor(path: string, readonly isForbidden: boolean, cause: unknown) {
    super(
      isForbidden
        ? `This user may not open ${path}`
        : `No agent is running: nothing answers on ${path}`,
      {
        mend: isForbidden
          ? "Run the command as root, or as the agent's user"
          : "Start it (systemctl start edgeproxy). If it runs in a pod, run the command there with " +
            "kubectl exec; if with another runtime directory, set RUNTIME_DIRECTORY",
        cause,
      },
    );
  }
}

export async function askAgent(
  runtimeDirectory: string,
  request: unknown,
  timeoutMs = 60_000,
): Promise<unknown> {
  const path = controlSocketPath(runtimeDirectory);
  // fetch would not say why it cannot connect.
  (await connect(path)).close();
  using client = Deno.createHttpClient({ proxy: { transport: "unix", path } });
  const signal = AbortSignal.timeout(timeoutMs);
  try {
    const body = JSON.stringify(request);
    return await (await fetch("http://agent/", { method: "POST", body, client, signal })).json();
  } catch (cause) {
    const what = signal.aborted
      ? `gave no answer in ${timeoutMs / 1000}s`
      : "hung up without an answer";
    throw new OperatorError(`The agent on ${path} ${what}`, {
      mend: "After an upgrade, restart the agent. Otherwise try again, and read its log",
      cause,
    });
  }
}

async function connect(path: string): Promise<Deno.Conn> {
  try {
    return await Deno.connect({ transport: "unix", path });
  } catch (error) {
    const { ConnectionRefused, NotADirectory, NotFound, PermissionDenied } = Deno.errors;
    const kinds = [ConnectionRefused, NotADirectory, NotFound, PermissionDenied];
    if (kinds.some((kind) => error instanceof kind)) {
      throw new AgentOutOfReach(path, error instanceof PermissionDenied, error);
    }
    throw new OperatorError(`Cannot open ${path}: ${describeError(error)}`, {
      mend: "Set RUNTIME_DIRECTORY to the agent's runtime directory",
    });
  }
}
