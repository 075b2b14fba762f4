/** The system's own tools, for the few jobs that have no system call. */

import { attempt } from "../async/mod.ts";
import { checked, lastError } from "./libc.ts";
import { openLibrary } from "./shared_library.ts";

export interface ProgramResult {
  readonly output: string;
  /** Absent where it succeeded. */
  readonly failure?: string;
}

/** A unit or a user's shell often lacks these on its PATH. */
const ADMIN_FOLDERS = ["/usr/local/sbin", "/usr/sbin", "/sbin"];

export function findProgram(name: string): string | undefined {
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

/** `signal` kills it. */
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
  // A program that stops reading early says why on its standard error.
  const fed = new Blob([input]).stream().pipeTo(child.stdin).catch(() => {});
  const [{ success, code, signal: cause, stdout, stderr }] = await Promise.all([
    child.output(),
    fed,
  ]);
  const decoder = new TextDecoder();
  const output = decoder.decode(stdout);
  if (success) return { output };
  const complaint = decoder.decode(stderr).trim().replace(/\s+/g, " ");
  const ending = `${path.split("/").at(-1)} ended with ${cause ?? `status ${code}`}`;
  return { output, failure: complaint || ending };
}

/** What starts this program again, whether it is compiled, a bundle or source. */
export function ownCommand(): string[] {
  const words = Deno.readTextFileSync("/proc/self/cmdline").split("\0").slice(0, -1);
  return [Deno.readLinkSync("/proc/self/exe"), ...words.slice(1, words.length - Deno.args.length)];
}

function isExecutable(path: string): boolean {
  const info = attempt(() => Deno.statSync(path));
  return info?.isFile === true && ((info.mode ?? 0) & 0o111) !== 0;
}

/** Waits for a change to files with no runtime in memory: a shell takes this process's place. */

const SYMBOLS = {
  dup2: { parameters: ["i32", "i32"], result: "i32" },
  execv: { parameters: ["buffer", "buffer"], result: "i32" },
} as const satisfies Deno.ForeignLibraryInterface;

/**
 * The shell's own `read` takes one byte, and inotify refuses a buffer that is smaller than an event.
 * A command in the background gets no standard input, so the descriptor moves to 3.
 */
const SCRIPT = `dd=$1; shift; exec 3<&0 </dev/null
trap 'kill $! 2>/dev/null; exit 0' HUP INT TERM
"$dd" bs=4096 count=1 <&3 >/dev/null 2>&1 &
wait $! || exit
trap - HUP INT TERM
exec "$@" 3<&-`;

/**
 * Once `descriptor` can be read, `command` runs under this same process id, so a service manager
 * sees one process throughout. Returns only by throwing.
 */
export function sleepInShell(descriptor: number, command: readonly string[]): never {
  const dd = findProgram("dd");
  if (!dd) throw new Error("dd is not installed");
  const { dup2, execv } = openLibrary("libc.so.6", SYMBOLS).symbols;
  const words = ["/bin/sh", "-c", SCRIPT, "edgeproxy", dd, ...command];
  // One buffer holds the pointers and their strings, so the call keeps all of them alive.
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
