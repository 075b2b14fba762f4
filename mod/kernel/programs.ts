/** The system's own tools, for the few jobs that have no system call. */

import { attempt } from "../async/mod.ts";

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
