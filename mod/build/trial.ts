/** Runs a program that has just been built, as far as this machine allows. */
import { tmpdir } from "node:os";
import { OperatorError } from "../log/mod.ts";
import { checkKernelVersion } from "../setup/versions.ts";
import type { Architecture } from "./target.ts";
import { CHECKOUT, type Outcome, stagingFolder, tryRun } from "./tools.ts";

const SERVICE_ADDRESS = "10.96.0.77";
const NODE_ADDRESS = "192.0.2.1";
const STEP_TIMEOUT_MS = 120_000;

/** Its endpoint is the agent's own health port. */
const MANIFEST = {
  apiVersion: "v1",
  kind: "List",
  items: [{
    apiVersion: "v1",
    kind: "Service",
    metadata: { name: "trial" },
    spec: { clusterIP: SERVICE_ADDRESS, ports: [{ port: 80 }] },
  }, {
    apiVersion: "discovery.k8s.io/v1",
    kind: "EndpointSlice",
    metadata: { name: "trial", labels: { "kubernetes.io/service-name": "trial" } },
    addressType: "IPv4",
    ports: [{ port: 10256 }],
    endpoints: [{ addresses: [NODE_ADDRESS] }],
  }],
};

// nft shows that this kernel can translate here, so that a failure after it is the program's.
const PREPARE_NETWORK = `ip link set lo up
ip address add ${NODE_ADDRESS} dev lo
ip route add default dev lo src ${NODE_ADDRESS}
nft 'table ip trial { chain out { type nat hook output priority 0; ip daddr 192.0.2.2 dnat to 192.0.2.3; }; }'
nft delete table ip trial
exec "$@"`;

function inOwnNetwork(argv: readonly string[], cwd: string): Promise<Outcome> {
  const asRoot = Deno.uid() === 0 ? [] : ["--user", "--map-root-user"];
  return tryRun("unshare", [
    ...[...asRoot, "--net", "--pid", "--fork", "--kill-child", "--mount-proc"],
    ...["sh", "-ec", PREPARE_NETWORK, "sh", ...argv],
  ], {
    cwd,
    // Without the builder's proxy settings, above all.
    clearEnv: true,
    env: { PATH: `${Deno.env.get("PATH")}:/usr/sbin:/sbin`, HOME: cwd },
    signal: AbortSignal.timeout(STEP_TIMEOUT_MS),
  });
}

/** Why a sound program would pass no packet on this machine. */
async function obstacleToPackets(cwd: string): Promise<string | undefined> {
  const network = await inOwnNetwork(["true"], cwd);
  if (!network.success) {
    return "A packet takes unshare, ip, nft and the right to make a network namespace: " +
      network.stderr.trim().split("\n")[0];
  }
  const { status, message } = checkKernelVersion(Deno.osRelease(), false);
  return status === "error" ? `No packet was sent: ${message}` : undefined;
}

function demand(step: string, { success, stdout, stderr }: Outcome, wanted = ""): void {
  if (success && stdout.includes(wanted)) return;
  const what = success ? `did not print "${wanted}"` : "failed";
  const hint = Deno.env.get("DENORT_BIN") ? "Check that DENORT_BIN is denort, and not deno. " : "";
  throw new OperatorError(`The built program is not kept, since its ${step} ${what}`, {
    fix: `${hint}It said:\n${(stdout + stderr).trim()}`,
  });
}

/** Says what was tried, and throws if any of it failed. */
export async function tryProgram(
  program: string,
  architecture: Architecture,
  version: string,
): Promise<string> {
  if (Deno.build.os !== "linux" || architecture !== Deno.build.arch) {
    return `Not tried: this machine cannot run ${architecture} Linux`;
  }
  await using scratch = await stagingFolder(tmpdir());
  const cwd = scratch.path;
  await Deno.writeTextFile(`${cwd}/trial.json`, JSON.stringify(MANIFEST));
  const start = (...args: string[]): Promise<Outcome> =>
    tryRun(program, args, { cwd, clearEnv: true, signal: AbortSignal.timeout(STEP_TIMEOUT_MS) });

  demand("--version", await start("--version"), `edgeproxy ${version}`);
  // It reads the host's addresses through the C library.
  demand("render", await start("render", "--manifests=trial.json"), SERVICE_ADDRESS);

  const obstacle = await obstacleToPackets(cwd);
  if (obstacle) return `Tried its start, FFI and a render. ${obstacle}`;
  const deno = [Deno.execPath(), "run", "--allow-all", "--no-config"];
  const script = [`${CHECKOUT}/mod/build/trial_traffic.ts`, program, SERVICE_ADDRESS];
  demand("trial with packets", await inOwnNetwork([...deno, ...script], cwd));
  return "Tried its start, FFI, a render, a packet through a Service, and the controller";
}
