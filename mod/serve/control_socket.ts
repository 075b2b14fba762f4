/** The agent's Unix socket: a line of JSON in, one JSON document out, and the connection ends. */
import { sleep } from "../async/sleep.ts";
import { log } from "../log/log.ts";
import { describeError } from "../log/operator_error.ts";

export interface ControlLimits {
  readonly requestBytes: number;
  readonly requestMs: number;
  /** For working out the answer, and for the client to take it. */
  readonly answerMs: number;
  readonly clients: number;
  readonly retryMs: number;
}

export const CONTROL_LIMITS: ControlLimits = {
  requestBytes: 4096,
  requestMs: 5000,
  answerMs: 60_000,
  clients: 16,
  retryMs: 5000,
};

const NEWLINE = 10;

export function controlSocketPath(runtimeDirectory: string): string {
  return `${runtimeDirectory}/agent.sock`;
}

export async function writeJsonLine(connection: Deno.Conn, value: unknown): Promise<void> {
  let bytes = new TextEncoder().encode(`${JSON.stringify(value)}\n`);
  while (bytes.length) bytes = bytes.subarray(await connection.write(bytes));
}

/** Listens as soon as it can, and never throws: the proxy matters more than a view of it. */
export class ControlSocket {
  readonly #clients = new Set<Deno.Conn>();
  #listener?: Deno.Listener;
  #retry?: ReturnType<typeof setTimeout>;
  #warned = false;
  #closed = false;

  constructor(
    private readonly directory: string,
    private readonly answer: (request: string) => Promise<unknown>,
    private readonly limits = CONTROL_LIMITS,
  ) {
    this.#open();
  }

  /** Deno removes the file with its listener. */
  close(): void {
    if (this.#closed) return;
    this.#closed = true;
    clearTimeout(this.#retry);
    this.#listener?.close();
    for (const client of this.#clients) this.#release(client);
  }

  async #open(): Promise<void> {
    const path = controlSocketPath(this.directory);
    try {
      Deno.mkdirSync(this.directory, { recursive: true, mode: 0o700 });
      if (isSocket(path)) await removeIfStale(path);
      if (this.#closed) return;
      this.#listener = listenPrivately(path);
      if (this.#warned) log.info(`Now listening on ${path}`);
      this.#accept(this.#listener);
    } catch (error) {
      if (this.#closed) return;
      // In an upgrade, the agent that has the socket is about to leave.
      this.#retry = setTimeout(() => this.#open(), this.limits.retryMs);
      if (this.#warned) return;
      this.#warned = true;
      log.warn(
        `Cannot listen on ${path}, so status, services, explain and diff cannot reach this ` +
          "agent. Set RUNTIME_DIRECTORY to a writable folder of its own",
        { error: describeError(error) },
      );
    }
  }

  async #accept(listener: Deno.Listener): Promise<void> {
    const serving = new Set<Promise<unknown>>();
    while (!this.#closed) {
      try {
        const done: Promise<unknown> = this.#serve(await listener.accept()).then(() =>
          serving.delete(done)
        );
        // Further clients wait in the backlog, where they cost nothing.
        if (serving.add(done).size >= this.limits.clients) await Promise.race(serving);
      } catch {
        // Out of descriptors, most likely.
        if (!this.#closed) await sleep(100);
      }
    }
  }

  async #serve(client: Deno.Conn): Promise<void> {
    this.#clients.add(client);
    const hangUp = (): void => this.#release(client);
    let deadline = setTimeout(hangUp, this.limits.requestMs);
    try {
      const request = await readLine(client, this.limits.requestBytes);
      if (request === undefined) return;
      clearTimeout(deadline);
      // An answer that never comes must not keep its place among the clients.
      const late = new Promise<void>((resolve) =>
        deadline = setTimeout(resolve, this.limits.answerMs)
      );
      await Promise.race([
        late,
        this.answer(request).then((reply) => writeJsonLine(client, reply)),
      ]);
    } catch (error) {
      log.debug("A command got no answer", { error: describeError(error) });
    } finally {
      clearTimeout(deadline);
      hangUp();
    }
  }

  #release(client: Deno.Conn): void {
    if (this.#clients.delete(client)) client.close();
  }
}

function isSocket(path: string): boolean {
  try {
    return Deno.lstatSync(path).isSocket === true;
  } catch {
    return false;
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

/** By the umask, since a chmod afterwards would leave a moment in which anyone could connect. */
function listenPrivately(path: string): Deno.Listener {
  const umask = Deno.umask(0o077);
  try {
    return Deno.listen({ transport: "unix", path });
  } finally {
    Deno.umask(umask);
  }
}

/** Undefined if the client leaves first, or sends more than `maxBytes`. */
async function readLine(client: Deno.Conn, maxBytes: number): Promise<string | undefined> {
  const buffer = new Uint8Array(maxBytes);
  for (let filled = 0; filled < maxBytes;) {
    const length = await client.read(buffer.subarray(filled));
    if (length === null) return;
    const end = buffer.indexOf(NEWLINE, filled);
    if (end >= 0) return new TextDecoder().decode(buffer.subarray(0, end));
    filled += length;
  }
}
