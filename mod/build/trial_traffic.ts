/**
 * The trial's packet test. trial.ts runs it in new network and PID namespaces, so the processes
 * that it starts end when it exits.
 */
import { setTimeout as sleep } from "node:timers/promises";

const WITHIN_MS = 30_000;
const [program, serviceAddress] = Deno.args;

async function expect(what: string, args: string[], proof: () => Promise<unknown>): Promise<void> {
  const env = { STATE_DIRECTORY: Deno.cwd(), RUNTIME_DIRECTORY: Deno.cwd() };
  const child = new Deno.Command(program, { args, env, stdin: "null" }).spawn();
  const failure = await Promise.race([
    proof().then(() => undefined),
    child.status.then(({ code }) => `ended with status ${code}`),
    sleep(WITHIN_MS, `did nothing of use in ${WITHIN_MS / 1000} s`),
  ]);
  if (!failure) return;
  console.error(`The ${what} ${failure}`);
  Deno.exit(1);
}

async function serviceAnswers(): Promise<void> {
  const ask = (): Promise<Response> =>
    fetch(`http://${serviceAddress}/livez`, { signal: AbortSignal.timeout(200) });
  while (!await ask().then(({ ok }) => ok, () => false)) await sleep(50);
}

await expect("agent", [
  ...["--manifests=trial.json", "--hostname-override=trial", "--oom-score-adj=0"],
  // The conntrack table's size is shared by the whole machine, even from a namespace.
  "--conntrack-max-per-core=0",
], serviceAnswers);

// Start the controller too, because it is a second bundle, which each form loads differently.
const apiServer = Deno.listen({ hostname: "127.0.0.1", port: 6443 });
await expect(
  "controller",
  ["controller", "--master=http://127.0.0.1:6443", "--address-pools=192.0.2.200"],
  () => apiServer.accept(),
);
Deno.exit(0);
