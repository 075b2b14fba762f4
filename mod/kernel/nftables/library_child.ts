/**
 * libnftables in a process of its own, and that process. It first says its port id, and then
 * answers each line of JSON with one.
 */
import { attempt } from "../../async/mod.ts";
import { describeError } from "../../log/mod.ts";
import { leaveNoCore } from "../libc.ts";
import { Libnftables, Refusal } from "./libnftables.ts";

/** The argument that makes edgeproxy that process. */
export const LIBRARY_CHILD = "internal-libnftables";

/** The process has ended. Its last transaction may have been applied, or not. */
export class ChildEnded extends Error {}

interface Answer {
  readonly portId?: number;
  readonly refusal?: string;
}

/** Call one method at a time. */
export class LibraryChild implements Disposable {
  portId = 0;
  readonly #process: Deno.ChildProcess;
  readonly #input: WritableStreamDefaultWriter<Uint8Array>;
  readonly #answers: AsyncGenerator<Answer>;

  private constructor([program, ...args]: readonly string[]) {
    this.#process = new Deno.Command(program, {
      args: [...args, LIBRARY_CHILD],
      stdin: "piped",
      stdout: "piped",
      stderr: "null",
    }).spawn();
    this.#input = this.#process.stdin.getWriter();
    this.#answers = valuesIn(this.#process.stdout);
  }

  static async start(command: readonly string[]): Promise<LibraryChild> {
    const child = new LibraryChild(command);
    child.portId = (await child.#answer()).portId!;
    return child;
  }

  run(commands: readonly object[]): Promise<void> {
    return this.#ask({ commands });
  }

  check(commands: readonly object[]): Promise<void> {
    return this.#ask({ commands, dryRun: true });
  }

  [Symbol.dispose](): void {
    attempt(() => this.#process.kill("SIGKILL"));
    this.#input.abort().catch(() => {});
    this.#answers.return(undefined);
  }

  async #ask(request: object): Promise<void> {
    // If it has ended, the wait for its answer says how.
    await this.#input.write(lineOf(request)).catch(() => {});
    await this.#answer();
  }

  async #answer(): Promise<Answer> {
    const { done, value } = await this.#answers.next();
    if (done) {
      const { signal, code } = await this.#process.status;
      throw new ChildEnded(signal ?? `status ${code}`);
    }
    if (value.refusal !== undefined) throw new Refusal(value.refusal);
    return value;
  }
}

/** Ends with its input, and so with the agent. */
export async function serveAsLibraryChild(): Promise<void> {
  // It is there to crash, and may again and again.
  leaveNoCore();
  const answer = (value: Answer): number => Deno.stdout.writeSync(lineOf(value));
  using library = Libnftables.open();
  answer({ portId: library.portId });
  type Request = { commands: object[]; dryRun?: boolean };
  for await (const { commands, dryRun } of valuesIn<Request>(Deno.stdin.readable)) {
    await (dryRun ? library.check(commands) : library.run(commands))
      .then(() => answer({}), (error) => answer({ refusal: describeError(error) }));
  }
}

function lineOf(value: object): Uint8Array {
  return new TextEncoder().encode(`${JSON.stringify(value)}\n`);
}

/** Each side waits for the other, so a line ends where a chunk does. */
async function* valuesIn<Value>(stream: ReadableStream<Uint8Array>): AsyncGenerator<Value> {
  const decoder = new TextDecoder();
  let line = "";
  for await (const chunk of stream) {
    const text = decoder.decode(chunk, { stream: true });
    line += text;
    if (!text.endsWith("\n")) continue;
    yield JSON.parse(line);
    line = "";
  }
}
