/** Helpers that run the build's external tools, and report their failures. */
import { fileURLToPath } from "node:url";
import { describeError, OperatorError } from "../log/mod.ts";

export const CHECKOUT = fileURLToPath(new URL("../..", import.meta.url)).replace(/\/$/, "");

export interface Outcome {
  readonly success: boolean;
  readonly stdout: string;
  readonly stderr: string;
}

/** Runs a program, by default in the checkout. A missing program counts as a failed run. */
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

/** Returns the program's output, and throws if it fails. */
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

/** Makes a temporary folder inside `parent`, so that its files can be renamed into place. */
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
