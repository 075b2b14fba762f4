/** The commands' end of the agent's socket. */
import { describeError, OperatorError } from "../log/operator_error.ts";
import { CONTROL_LIMITS, controlSocketPath, writeJsonLine } from "./control_socket.ts";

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
  timeoutMs = CONTROL_LIMITS.answerMs,
): Promise<unknown> {
  const path = controlSocketPath(runtimeDirectory);
  using connection = await connect(path);
  const patience = AbortSignal.timeout(timeoutMs);
  try {
    await writeJsonLine(connection, request);
    const reply = connection.readable.pipeThrough(new TransformStream(), { signal: patience });
    return await new Response(reply).json();
  } catch (cause) {
    const what = patience.aborted
      ? `gave no answer in ${timeoutMs / 1000}s`
      : "hung up without an answer";
    throw new OperatorError(`The agent on ${path} ${what}`, {
      mend: "Try again, and if that fails read its log",
      cause,
    });
  }
}

async function connect(path: string): Promise<Deno.Conn> {
  try {
    return await Deno.connect({ transport: "unix", path });
  } catch (error) {
    const { ConnectionRefused, NotADirectory, NotFound, PermissionDenied } = Deno.errors;
    if (
      [ConnectionRefused, NotADirectory, NotFound, PermissionDenied].some((kind) =>
        error instanceof kind
      )
    ) {
      throw new AgentOutOfReach(path, error instanceof PermissionDenied, error);
    }
    throw new OperatorError(`Cannot open ${path}: ${describeError(error)}`, {
      mend: "Set RUNTIME_DIRECTORY to the agent's runtime directory",
    });
  }
}
