/** `deno task test:ship [FILE]... [--filter TEXT]`: builds what ships, then installs and runs it. */
import { must, ROOT, signal } from "../lab/shell.ts";
import { fail, installKubernetes, prepareMachine, TEST_PACKAGES } from "../lab/tools.ts";
import { formOf, IMAGE, tarballIn } from "./artifacts.ts";
import { makeCgroups } from "./cgroups.ts";
import { buildImage } from "./image.ts";
import { retried } from "./retried.ts";
import { makeRoot } from "./root_filesystems.ts";

const PACKAGES = {
  ...TEST_PACKAGES,
  "git": "git",
  "mmdebstrap": "mmdebstrap",
  "systemd-nspawn": "systemd-container",
  "buildah": "buildah",
  "runc": "runc",
  "containerd": "containerd",
  // Not on PATH, but found from /usr/bin.
  "../lib/cni/ptp": "containernetworking-plugins",
  "qemu-system-x86_64": "qemu-system-x86",
  "xorriso": "xorriso",
  "mkfs.vfat": "dosfstools",
  "mcopy": "mtools",
};
const POLICY = "/usr/sbin/policy-rc.d";

/** Debian would start containerd on this machine as it installs it. */
async function installWithoutDaemons() {
  const ours = await Deno.writeTextFile(POLICY, "#!/bin/sh\nexit 101\n", {
    createNew: true,
    mode: 0o755,
  }).then(() => true, () => false);
  const withdraw = () => ours && Deno.removeSync(POLICY);
  addEventListener("unload", withdraw);
  await prepareMachine("test:ship", PACKAGES);
  removeEventListener("unload", withdraw);
  withdraw();
}

function task(...args) {
  const argv = [Deno.execPath(), "task", ...args];
  return retried(`task ${args[0]}`, () => must(argv, { cwd: ROOT, timeoutMs: 600_000 }));
}

async function buildRelease(work) {
  console.log((await task("release", "--out", work)).trim());
  // Here, since it downloads, and the tests have no network.
  await task("build", "--target", "aarch64", "--out", `${work}/aarch64`);
  Deno.mkdirSync(`${work}/release`);
  await must(["tar", "-xzf", tarballIn(work), "--strip-components=1", "-C", `${work}/release`]);
}

async function buildAll(work) {
  const image = async () => {
    await buildRelease(work);
    await makeRoot("bare");
    await buildImage(work, `${work}/release`, IMAGE);
  };
  const roots = () => makeRoot("debian13").then(() => makeRoot("debian12"));
  for (const { reason } of await Promise.allSettled([image(), roots()])) if (reason) throw reason;
}

async function runTests(work) {
  const paths = Deno.args.some((arg) => arg.endsWith(".ts")) ? [] : [`${ROOT}/tests/ship`];
  const runner = [Deno.execPath(), "run", "-A", `${ROOT}/tests/run.ts`, "--jobs=2"];
  const cgroups = makeCgroups();
  try {
    const [program, ...args] = cgroups.confined([...runner, ...paths, ...Deno.args]);
    const child = new Deno.Command(program, { args, env: { EDGEPROXY_SHIP: work } }).spawn();
    for (const name of ["SIGINT", "SIGTERM"]) {
      Deno.addSignalListener(name, () => signal(child, "SIGKILL"));
    }
    return (await child.status).code;
  } finally {
    await cgroups.remove();
  }
}

if (Deno.build.arch !== "x86_64") {
  fail("`task test:ship` boots an x86_64 VM, and needs an x86_64 host.");
}
await installWithoutDaemons();
const advice = await installKubernetes();
if (advice) fail(advice);

const work = Deno.makeTempDirSync({ prefix: "edgeproxy-ship-" });
try {
  await buildAll(work);
  console.log(`Testing the ${formOf(tarballIn(work))} form\n`);
  Deno.exitCode = await runTests(work);
} finally {
  Deno.removeSync(work, { recursive: true });
}
Deno.exit();
