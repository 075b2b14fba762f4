/** The agent's control socket: HTTP on a Unix socket, with JSON in each POST and in its reply. */
import { attempt, sleep } from "../async/mod.ts";
import { toJson } from "../log/json.ts";
import { describeError, log } from "../log/mod.ts";
import { jsonResponse } from "./http.ts";
import { MAX_REQUEST_BYTES, type ParsedRequest } from "./message.ts";
import { answerOn } from "./server.ts";
import { SharedAnswers } from "./shared_answers.ts";

export { MAX_REQUEST_BYTES };
const RETRY_MS = 5000;

export type Reply<Report> =
  | { readonly report: Report }
  | { readonly error: string; readonly fix: string };

export function controlSocketPath(runtimeDirectory: string): string {
  return `${runtimeDirectory}/agent.sock`;
}

/** Serves until `signal` aborts. It never rejects, since proxying must go on without the socket. */
export async function serveControl(
  directory: string,
  answer: (request: string) => Promise<unknown>,
  signal: AbortSignal,
  retryMs = RETRY_MS,
): Promise<void> {
  const path = controlSocketPath(directory);
  const answers = new SharedAnswers(async (question) =>
    jsonResponse(toJson(await answer(question)))
  );
  function handle({ body }: ParsedRequest): Response | Promise<Response> {
    if (body !== undefined) return answers.ask(body);
    const error = `The request is over the limit of ${MAX_REQUEST_BYTES} bytes`;
    return jsonResponse(toJson({ error, fix: "Give a shorter name" }), 413);
  }

  for (let tries = 0; !signal.aborted; tries++) {
    try {
      Deno.mkdirSync(directory, { recursive: true, mode: 0o700 });
      if (attempt(() => Deno.lstatSync(path).isSocket)) await removeIfStale(path);
      if (signal.aborted) return;
      const listener = privately(() => Deno.listen({ transport: "unix", path }));
      const close = answerOn(listener, "control", handle);
      if (tries) log.info(`Now listening on ${path}`);
      await new Promise((resolve) => signal.addEventListener("abort", resolve));
      // Deno removes the socket's file when the listener closes.
      return await close();
    } catch (error) {
      if (!tries) {
        log.warn(
          `Cannot listen on ${path}, so status, services, explain and diff cannot reach this ` +
            "agent. Set RUNTIME_DIRECTORY to a writable folder of its own",
          { error: describeError(error) },
        );
      }
      // During an upgrade, the old agent still has the socket but is about to exit.
      await sleep(retryMs, signal);
    }
  }
}

/** Uses the umask, since a chmod afterwards would leave a moment in which anyone could connect. */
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
