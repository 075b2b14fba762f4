import { fileURLToPath } from "node:url";
import { describeError, OperatorError } from "../log/mod.ts";

export const CHECKOUT = fileURLToPath(new URL("../..", import.meta.url)).replace(/\/$/, "");

export interface Outcome {
  readonly success: boolean;
  readonly stdout: string;
  readonly stderr: string;
}

/** Runs a program in the checkout. One that is not installed counts as one that failed. */
export async function tryRun(
  program: string,
  args: readonly string[],
  options: Deno.CommandOptions = {},
): Promise<Outcome> {
  const decoder = new TextDecoder();
  try {
    const { success, stdout, stderr } = await new Deno.Command(program, {
      cwd: CHECKOUT,
      ...options,
      args: [...args],
      env: { NO_COLOR: "1", ...options.env },
    }).output();
    return { success, stdout: decoder.decode(stdout), stderr: decoder.decode(stderr) };
  } catch (error) {
    return { success: false, stdout: "", stderr: describeError(error) };
  }
}

export async function isInstalled(program: string): Promise<boolean> {
  return (await tryRun(program, ["--version"])).success;
}

/** The output of a program that must succeed. */
export async function run(
  program: string,
  args: readonly string[],
  options: Deno.CommandOptions = {},
): Promise<string> {
  const { success, stdout, stderr } = await tryRun(program, args, options);
  if (success) return stdout;
  throw new OperatorError(`${[program, ...args].join(" ")} failed`, {
    fix: `It said:\n${stderr.trim()}`,
  });
}

/** A folder inside `parent`, so that what is made there can be renamed into place. */
export async function stagingFolder(parent: string): Promise<{ path: string } & AsyncDisposable> {
  await Deno.mkdir(parent, { recursive: true });
  const path = await Deno.makeTempDir({ dir: parent, prefix: ".staging-" });
  return { path, [Symbol.asyncDispose]: () => Deno.remove(path, { recursive: true }) };
}

export async function runScript(main: () => Promise<void>): Promise<void> {
  try {
    await main();
  } catch (error) {
    console.error(`error: ${describeError(error)}`);
    Deno.exit(error instanceof OperatorError ? error.exitStatus : 1);
  }
}
