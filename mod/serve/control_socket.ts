/** The agent's Unix socket: HTTP, with a JSON question in each POST and a JSON reply. */
import { attempt, sleep } from "../async/mod.ts";
import { describeError, log } from "../log/mod.ts";
import { QUIETLY } from "./http.ts";

export const MAX_REQUEST_BYTES = 4096;
const RETRY_MS = 5000;

export function controlSocketPath(runtimeDirectory: string): string {
  return `${runtimeDirectory}/agent.sock`;
}

/** Serves until `signal` aborts, and never rejects: the proxy matters more than a view of it. */
export async function serveControl(
  directory: string,
  answer: (request: string) => Promise<unknown>,
  signal: AbortSignal,
  retryMs = RETRY_MS,
): Promise<void> {
  const path = controlSocketPath(directory);
  async function handle(request: Request): Promise<Response> {
    if (Number(request.headers.get("content-length") ?? Infinity) <= MAX_REQUEST_BYTES) {
      return Response.json(await answer(await request.text()));
    }
    const error = `The request is over the limit of ${MAX_REQUEST_BYTES} bytes`;
    return Response.json({ error, mend: "Give a shorter name" }, { status: 413 });
  }

  for (let tries = 0; !signal.aborted; tries++) {
    try {
      Deno.mkdirSync(directory, { recursive: true, mode: 0o700 });
      if (attempt(() => Deno.lstatSync(path).isSocket)) await removeIfStale(path);
      if (signal.aborted) return;
      const { finished } = privately(() => Deno.serve({ path, signal, ...QUIETLY }, handle));
      if (tries) log.info(`Now listening on ${path}`);
      // Deno removes the file with its listener.
      return await finished;
    } catch (error) {
      if (!tries) {
        log.warn(
          `Cannot listen on ${path}, so status, services, explain and diff cannot reach this ` +
            "agent. Set RUNTIME_DIRECTORY to a writable folder of its own",
          { error: describeError(error) },
        );
      }
      // In an upgrade, the agent that has the socket is about to leave.
      await sleep(retryMs, signal);
    }
  }
}

/** By the umask, since a chmod afterwards would leave a moment in which anyone could connect. */
function privately<Server>(listen: () => Server): Server {
  const umask = Deno.umask(0o077);
  try {
    return listen();
  } finally {
    Deno.umask(umask);
  }
}

async function removeIfStale(path: string): Promise<void> {
  try {
    (await Deno.connect({ transport: "unix", path })).close();
  } catch (error) {
    if (error instanceof Deno.errors.ConnectionRefused) return Deno.removeSync(path);
    if (error instanceof Deno.errors.NotFound) return;
    throw error;
  }
  throw new Error("Another agent answers there");
}
