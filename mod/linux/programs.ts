/** Runs other programs, either as children or in place of this process. */
import { attempt } from "../async/mod.ts";
import { checked, lastError } from "./libc.ts";
import { openLibrary } from "./shared_library.ts";

interface ProgramResult {
  readonly output: string;
  /** The program's error message. It is absent if the program succeeded. */
  readonly failure?: string;
}

/** These are searched too, since the PATH of a systemd unit or a user's shell often lacks them. */
const ADMIN_FOLDERS = ["/usr/local/sbin", "/usr/sbin", "/sbin"];

const SYMBOLS = {
  dup2: { parameters: ["i32", "i32"], result: "i32" },
  execv: { parameters: ["buffer", "buffer"], result: "i32" },
} as const satisfies Deno.ForeignLibraryInterface;

/**
 * Waits until standard input is readable, and then runs its arguments. It uses dd because the
 * shell's `read` reads one byte, and inotify rejects a buffer that is smaller than an event. The
 * descriptor moves to 3 because a background command gets no standard input.
 */
const WAIT_SCRIPT = `dd=$1; shift; exec 3<&0 </dev/null
trap 'kill $! 2>/dev/null; exit 0' HUP INT TERM
"$dd" bs=4096 count=1 <&3 >/dev/null 2>&1 &
wait $! || exit
trap - HUP INT TERM
exec "$@" 3<&-`;

function findProgram(name: string): string | undefined {
  const folders = [...Deno.env.get("PATH")?.split(":") ?? [], ...ADMIN_FOLDERS];
  return folders.filter((folder) => folder.startsWith("/"))
    .map((folder) => `${folder}/${name}`)
    .find(isExecutable);
}

export async function runProgram(
  name: string,
  args: string[],
  input = "",
  signal?: AbortSignal,
): Promise<ProgramResult> {
  const path = findProgram(name);
  if (!path) return { output: "", failure: `${name} is not installed` };
  return await runFile(path, args, input, signal);
}

/** Runs the executable at `path`. Aborting `signal` kills it. */
export async function runFile(
  path: string,
  args: string[],
  input = "",
  signal?: AbortSignal,
): Promise<ProgramResult> {
  signal?.throwIfAborted();
  const child = new Deno.Command(path, { args, stdin: "piped", stdout: "piped", stderr: "piped" })
    .spawn();
  signal?.addEventListener("abort", () => attempt(() => child.kill("SIGKILL")));
  // A write error is ignored, since a program that stops reading says why on standard error.
  const written = new Blob([input]).stream().pipeTo(child.stdin).catch(() => {});
  const [{ success, code, signal: cause, stdout, stderr }] = await Promise.all([
    child.output(),
    written,
  ]);
  const decoder = new TextDecoder();
  const output = decoder.decode(stdout);
  if (success) return { output };
  const errorText = decoder.decode(stderr).trim().replace(/\s+/g, " ");
  const ending = `${path.split("/").at(-1)} ended with ${cause ?? `status ${code}`}`;
  return { output, failure: errorText || ending };
}

/** The command that starts edgeproxy again, whether it is compiled, a bundle or source. */
export function ownCommand(): string[] {
  const words = Deno.readTextFileSync("/proc/self/cmdline").split("\0").slice(0, -1);
  return [Deno.readLinkSync("/proc/self/exe"), ...words.slice(1, words.length - Deno.args.length)];
}

function isExecutable(path: string): boolean {
  const info = attempt(() => Deno.statSync(path));
  return info?.isFile === true && ((info.mode ?? 0) & 0o111) !== 0;
}

/**
 * Replaces this process with a shell, so that no JavaScript runtime stays in memory during a long
 * wait. Once `descriptor` is readable, the shell runs `command` under the same process id, so a
 * service manager sees one process throughout. Returns only by throwing.
 */
export function sleepInShell(descriptor: number, command: readonly string[]): never {
  const dd = findProgram("dd");
  if (!dd) throw new Error("dd is not installed");
  const { dup2, execv } = openLibrary("libc.so.6", SYMBOLS).symbols;
  const words = ["/bin/sh", "-c", WAIT_SCRIPT, "edgeproxy", dd, ...command];
  // One buffer contains both argv and its strings, so none is garbage-collected before the call.
  const text = new TextEncoder().encode(words.map((word) => `${word}\0`).join(""));
  const start = (words.length + 1) * BigUint64Array.BYTES_PER_ELEMENT;
  const block = new Uint8Array(new ArrayBuffer(start + text.length));
  block.set(text, start);
  const base = Deno.UnsafePointer.value(Deno.UnsafePointer.of(block));
  const pointers = new BigUint64Array(block.buffer, 0, words.length);
  for (let i = 0, at = start; i < words.length; i++, at = block.indexOf(0, at) + 1) {
    pointers[i] = base + BigInt(at);
  }
  checked(dup2(descriptor, 0), "Cannot pass a descriptor to the shell");
  execv(block.subarray(start), block);
  throw lastError("Cannot run /bin/sh");
}
