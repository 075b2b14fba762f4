/** `deno task test:ship [PART]... [--filter TEXT]`: builds what ships, then installs and runs it. */
import { parseArgs } from "node:util";
import { ROOT, signal } from "../lab/shell.ts";
import {
  fail,
  installFromConda,
  installKubernetes,
  prepareMachine,
  TEST_PACKAGES,
} from "../lab/tools.ts";
import { fileIn, formOf } from "./artifacts.ts";
import { makeCgroups } from "./cgroups.ts";
import { buildAll, needsOf, PARTS } from "./parts.ts";

const USAGE = `Usage: deno task test:ship [PART]... [--filter TEXT] [--jobs N]
Parts: ${Object.keys(PARTS).join(", ")}`;
const POLICY = "/usr/sbin/policy-rc.d";

/** A part may also be named by the path of its test file. */
function parseCommandLine() {
  const options = { filter: { type: "string" }, jobs: { type: "string", default: "2" } };
  try {
    const { values, positionals } = parseArgs({ args: Deno.args, options, allowPositionals: true });
    const parts = positionals.map((word) => word.replace(/^.*\/|_test\.ts$/g, ""));
    const unknown = parts.find((part) => !Object.hasOwn(PARTS, part));
    if (unknown !== undefined) throw new Error(`There is no part "${unknown}"`);
    const flags = Object.entries(values).map(([name, value]) => `--${name}=${value}`);
    return { flags, parts: parts.length ? [...new Set(parts)] : Object.keys(PARTS) };
  } catch (error) {
    fail(`${error.message}\n${USAGE}`);
  }
}

/** Debian would start containerd and Prometheus on this machine as it installs them. */
async function installWithoutDaemons(packages) {
  const ours = await Deno.writeTextFile(POLICY, "#!/bin/sh\nexit 101\n", {
    createNew: true,
    mode: 0o755,
  }).then(() => true, () => false);
  const removePolicy = () => ours && Deno.removeSync(POLICY);
  addEventListener("unload", removePolicy);
  await prepareMachine("test:ship", { ...TEST_PACKAGES, ...packages });
  removeEventListener("unload", removePolicy);
  removePolicy();
}

async function runTests({ parts, flags }, work) {
  const fileOf = (part) => `tests/ship/${part}_test.ts`;
  // Each part gets its own cgroups, since two systemds or kubelets in one tree would kill each
  // other's processes.
  const cgroups = parts.map(makeCgroups);
  const wrappers = Object.fromEntries(
    parts.map((part, i) => [fileOf(part), cgroups[i].confined([])]),
  );
  try {
    const child = new Deno.Command(Deno.execPath(), {
      args: ["run", "-A", "tests/run.ts", ...parts.map(fileOf), ...flags],
      cwd: ROOT,
      env: { EDGEPROXY_SHIP: work, EDGEPROXY_WRAPPERS: JSON.stringify(wrappers) },
    }).spawn();
    for (const name of ["SIGINT", "SIGTERM"]) {
      Deno.addSignalListener(name, () => signal(child, "SIGKILL"));
    }
    return (await child.status).code;
  } finally {
    for (const each of cgroups) await each.remove();
  }
}

if (Deno.build.arch !== "x86_64") {
  fail("`task test:ship` boots an x86_64 VM, and needs an x86_64 host.");
}
const options = parseCommandLine();
const needs = needsOf(options.parts);
await installWithoutDaemons(needs.packages);
const advice = await installKubernetes() ?? await installFromConda(needs.conda);
if (advice) fail(advice);

const work = Deno.makeTempDirSync({ prefix: "edgeproxy-ship-" });
try {
  await buildAll(needs, work);
  for (const name of needs.releases) {
    console.log(`"${name}" is the ${formOf(fileIn(`${work}/${name}`, ".tar.gz"))} form`);
  }
  Deno.exitCode = await runTests(options, work);
} finally {
  Deno.removeSync(work, { recursive: true });
}
Deno.exit();
