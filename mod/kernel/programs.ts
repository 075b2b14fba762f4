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

export async function runProgram(name: string, args: string[], input = ""): Promise<ProgramResult> {
  const path = findProgram(name);
  if (!path) return { output: "", failure: `${name} is not installed` };
  const child = new Deno.Command(path, { args, stdin: "piped", stdout: "piped", stderr: "piped" })
    .spawn();
  // A program that stops reading early says why on its standard error.
  const fed = new Blob([input]).stream().pipeTo(child.stdin).catch(() => {});
  const [{ success, code, stdout, stderr }] = await Promise.all([child.output(), fed]);
  const decoder = new TextDecoder();
  const output = decoder.decode(stdout);
  if (success) return { output };
  const complaint = decoder.decode(stderr).trim().replace(/\s+/g, " ");
  return { output, failure: complaint || `${name} ended with status ${code}` };
}

function isExecutable(path: string): boolean {
  const info = attempt(() => Deno.statSync(path));
  return info?.isFile === true && ((info.mode ?? 0) & 0o111) !== 0;
}
