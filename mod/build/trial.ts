/** The smoke test of a newly built program. It runs as many steps as this machine allows. */
import { tmpdir } from "node:os";
import { OperatorError } from "../log/mod.ts";
import { checkKernelVersion } from "../setup/versions.ts";
import type { Architecture } from "./target.ts";
import { CHECKOUT, type Outcome, stagingFolder, tryRun } from "./tools.ts";

const SERVICE_ADDRESS = "10.96.0.77";
const NODE_ADDRESS = "192.0.2.1";
const STEP_TIMEOUT_MS = 120_000;

/** The Service's endpoint is the agent's own health port, so the trial needs no other server. */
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

// The nft commands prove that DNAT works here, so that a later failure is the program's fault.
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
    // Clear the environment, mainly so that the builder's proxy settings do not apply.
    clearEnv: true,
    env: { PATH: `${Deno.env.get("PATH")}:/usr/sbin:/sbin`, HOME: cwd },
    signal: AbortSignal.timeout(STEP_TIMEOUT_MS),
  });
}

/** Returns the reason if even a correct program could not pass a packet on this machine. */
async function whyNoPackets(cwd: string): Promise<string | undefined> {
  const network = await inOwnNetwork(["true"], cwd);
  if (!network.success) {
    return "No packet was sent. That needs unshare, ip, nft and the right to make a network namespace: " +
      network.stderr.trim().split("\n")[0];
  }
  const { status, message } = checkKernelVersion(Deno.osRelease(), false);
  return status === "error" ? `No packet was sent: ${message}` : undefined;
}

function requireSuccess(step: string, { success, stdout, stderr }: Outcome, wanted = ""): void {
  if (success && stdout.includes(wanted)) return;
  const what = success ? `did not print "${wanted}"` : "failed";
  const hint = Deno.env.get("DENORT_BIN") ? "Check that DENORT_BIN is denort, and not deno. " : "";
  throw new OperatorError(`The built program is not kept, since its ${step} ${what}`, {
    fix: `${hint}It said:\n${(stdout + stderr).trim()}`,
  });
}

/** Returns a sentence that says which steps ran, and throws if one of them failed. */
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

  requireSuccess("--version", await start("--version"), `edgeproxy ${version}`);
  // `render` also tests FFI, since it reads the host's addresses through the C library.
  requireSuccess("render", await start("render", "--manifests=trial.json"), SERVICE_ADDRESS);

  const reason = await whyNoPackets(cwd);
  if (reason) return `Tried its start, FFI and a render. ${reason}`;
  const deno = [Deno.execPath(), "run", "--allow-all", "--no-config"];
  const script = [`${CHECKOUT}/mod/build/trial_traffic.ts`, program, SERVICE_ADDRESS];
  requireSuccess("trial with packets", await inOwnNetwork([...deno, ...script], cwd));
  return "Tried its start, FFI, a render, a packet through a Service, and the controller";
}
