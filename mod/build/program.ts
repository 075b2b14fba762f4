import project from "../../deno.json" with { type: "json" };
import { OperatorError } from "../log/mod.ts";
import { launcher } from "./launcher.ts";
import { DENO_VERSION, RUNTIME_FLAGS } from "./runtime_flags.ts";
import { type Architecture, pinnedDeno, triple } from "./target.ts";
import { run, stagingFolder, tryRun } from "./tools.ts";
import { tryProgram } from "./trial.ts";

export type Form = "compiled" | "portable";

export interface BuildOptions {
  readonly architecture: Architecture;
  /** An absolute path. */
  readonly folder: string;
  /** Unset tries the compiled form and falls back to the portable one. */
  readonly form?: Form;
}

export const VERSION: string = project.version;

/** As for a browser, so that no package's Node build loads `node:` modules at every start. */
export const BUNDLE_FLAGS: readonly string[] = [
  "--minify",
  "--format=cjs",
  "--platform=browser",
  "--external=*/controller.ts",
];

/** Bundled apart, since its informer is twice the size of all the rest, and an agent has no use for it. */
export const CONTROLLER_BUNDLE: readonly string[] = [
  "--minify",
  "mod/vip/controller/controller.ts",
];
const CONTROLLER_IMPORT = /import\("\.\/controller\.ts"\)/;
/** The launcher evaluates the main bundle as text, which has no place to be relative to. */
const LOAD_CONTROLLER = '(Deno.build.standalone ? import("./controller.js") : import(' +
  'new URL("controller.js", require("node:url").pathToFileURL(Deno.env.get("EDGEPROXY_JS"))).href))';

/** In the order in which they are put in place: the launcher comes after what it runs. */
export const PROGRAM_FILES: Readonly<Record<Form, readonly string[]>> = {
  compiled: ["edgeproxy"],
  portable: ["deno", "controller.js", "edgeproxy.js", "edgeproxy"],
};

/** How long a firewall that drops packets may hold up a build that has a fallback. */
const COMPILE_TIMEOUT_MS = 60_000;

async function commit(): Promise<string> {
  const git = await tryRun("git", [
    "describe",
    "--always",
    "--abbrev=12",
    "--dirty",
    "--exclude=*",
  ]);
  return git.success ? git.stdout.trim() : "unknown";
}

/** CommonJS, since an ES bundle hoists every node:* import of the lazy parts to the start. */
async function writeBundle(path: string): Promise<void> {
  await run(Deno.execPath(), ["bundle", ...BUNDLE_FLAGS, "--output", path, "main.ts"]);
  const code = (await Deno.readTextFile(path)).replace(/^#!.*\n/, "")
    .replace(CONTROLLER_IMPORT, LOAD_CONTROLLER);
  const build = JSON.stringify({ version: VERSION, commit: await commit() });
  await Deno.writeTextFile(
    path,
    `globalThis.EDGEPROXY_BUILD = ${build};\n` +
      `((require) => {"use strict";${code}})((name) => process.getBuiltinModule(name));\n` +
      "//# sourceURL=edgeproxy.js\n",
  );
}

/** Compiles `edgeproxy.js` in `folder`. Gives the reason if the runtime could not be had. */
async function compile(folder: string, options: BuildOptions): Promise<string | undefined> {
  if (Deno.version.deno !== DENO_VERSION) {
    return `this is Deno ${Deno.version.deno}, and edgeproxy is pinned to ${DENO_VERSION}`;
  }
  // `deno compile` records each file's time, and two builds of one commit must not differ.
  for (const name of ["edgeproxy.js", "controller.js"]) await Deno.utime(`${folder}/${name}`, 0, 0);
  const signal = options.form ? undefined : AbortSignal.timeout(COMPILE_TIMEOUT_MS);
  const target = ["--target", triple(options.architecture)];
  const { success, stderr } = await tryRun(
    Deno.execPath(),
    ["compile", ...RUNTIME_FLAGS, ...target, "--output", "edgeproxy", "edgeproxy.js"],
    { cwd: folder, signal, env: { DENO_NO_PACKAGE_JSON: "1" } },
  );
  if (success) return undefined;
  if (!Deno.env.get("DENORT_BIN")) {
    if (signal?.aborted) return "the download of its runtime, denort, timed out";
    if (stderr.includes("base binary")) return "its runtime, denort, could not be downloaded";
  }
  throw new OperatorError("deno compile failed", { fix: `It said:\n${stderr.trim()}` });
}

async function writePortable(folder: string, architecture: Architecture): Promise<void> {
  await Deno.copyFile(await pinnedDeno(architecture), `${folder}/deno`);
  await Deno.writeTextFile(`${folder}/edgeproxy`, launcher());
}

async function writeEitherForm(folder: string, options: BuildOptions): Promise<Form> {
  if (options.form !== "portable") {
    const obstacle = await compile(folder, options);
    if (obstacle === undefined) return "compiled";
    if (options.form === "compiled") {
      throw new OperatorError(`Cannot use deno compile: ${obstacle}`, {
        fix: `Use Deno ${DENO_VERSION}, with internet access or DENORT_BIN set to its denort`,
      });
    }
    console.log(`Cannot use deno compile: ${obstacle}. Falling back to the portable form.`);
  }
  await writePortable(folder, options.architecture);
  return "portable";
}

/** Writes the bundles and the program, which is not yet tried. */
export async function writeProgram(folder: string, options: BuildOptions): Promise<Form> {
  await writeBundle(`${folder}/edgeproxy.js`);
  const controller = `${folder}/controller.js`;
  await run(Deno.execPath(), ["bundle", "--output", controller, ...CONTROLLER_BUNDLE]);
  return await writeEitherForm(folder, options);
}

/** Files are renamed into place, so an edgeproxy that is running from the folder is unharmed. */
export async function buildProgram(options: BuildOptions): Promise<Form> {
  await using staging = await stagingFolder(options.folder);
  const form = await writeProgram(staging.path, options);
  const moveFiles = async (from: string, to: string): Promise<void> => {
    for (const name of PROGRAM_FILES[form]) {
      await Deno.chmod(`${from}/${name}`, name.endsWith(".js") ? 0o644 : 0o755);
      await Deno.rename(`${from}/${name}`, `${to}/${name}`);
    }
  };
  // Apart from the bundles, which a compiled binary must not need.
  const alone = `${staging.path}/alone`;
  await Deno.mkdir(alone);
  await moveFiles(staging.path, alone);
  console.log(await tryProgram(`${alone}/edgeproxy`, options.architecture, VERSION));
  await moveFiles(alone, options.folder);
  // What the other form left would end up in an image.
  for (const name of PROGRAM_FILES.portable) {
    if (PROGRAM_FILES[form].includes(name)) continue;
    await Deno.remove(`${options.folder}/${name}`).catch(() => {});
  }
  return form;
}
