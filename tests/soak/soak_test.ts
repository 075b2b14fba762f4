/** Long with `deno task test tests/soak --long`. $EDGEPROXY_SOAK_SEED gives another history. */
import assert from "node:assert/strict";
import { matchesRender, service, sharedApiServer, sleep, startLab, until } from "../lab/mod.ts";
import { descriptorsOf, usageOf } from "../lab/usage.ts";
import { churner, seeded } from "./churn.ts";

const LONG = Deno.env.get("EDGEPROXY_SOAK") === "long";
const SEED = Number(Deno.env.get("EDGEPROXY_SOAK_SEED") ?? 1);
const [FAULT_ROUNDS, GROWTH_ROUNDS, CHANGES_A_ROUND] = LONG ? [40, 60, 300] : [1, 6, 25];
/** The heap breathes by about this much, whatever the number of changes. */
const MEMORY_SLACK_MIB = 20;

/** Resets each connection from node-a to the API server, as soon as node-a sends on it. */
const resetConnections = (port) =>
  `table ip cut {
  chain input {
    type filter hook input priority 0;
    iifname "lan" tcp dport ${port} reject with tcp reset;
  }
}`;

async function startSoak() {
  assert.ok(Number.isInteger(SEED), "EDGEPROXY_SOAK_SEED must be a whole number");
  const api = await sharedApiServer();
  const lab = await startLab(service("steady", { endpoints: ["a1", "b1"] }), { api });
  const random = seeded(SEED);
  const { change, clear } = churner(lab, random);
  const churn = async (changes = 3 + random.below(8)) => {
    for (let i = 0; i < changes; i++) await change();
  };
  const underTraffic = (action) =>
    lab.unbroken(
      "a3",
      "steady",
      () => lab.unbroken("ext", "steady", action, { family: 6, protocol: "udp", everyMs: 20 }),
      { everyMs: 20 },
    );

  // Only a flush may cost a connection.
  const faults = {
    kill: () =>
      underTraffic(async () => {
        await churn();
        await lab.agent.stop("SIGKILL");
        await churn();
        await lab.agent.start({ wait: false });
        await sleep(random.below(600));
        await lab.agent.start();
      }),
    async flush() {
      const damage = random.pick([
        "flush ruleset",
        "flush table ip edgeproxy",
        "delete table ip6 edgeproxy",
      ]);
      await Promise.all([
        sleep(random.below(30)).then(() => lab.sh("node-a", `nft ${damage}`)),
        churn(),
      ]);
      await served();
    },
    freeze: () =>
      underTraffic(async () => {
        await churn();
        api.freeze();
        await sleep(random.below(500));
        api.thaw();
      }),
    // The agent misses changes, and learns of them when its packets pass again.
    partition: () =>
      underTraffic(async () => {
        await lab.sh(undefined, "nft -f -", { stdin: resetConnections(api.port) });
        await churn();
        await lab.sh(undefined, "nft delete table ip cut");
      }),
    async outage() {
      await underTraffic(() => api.stop());
      await lab.sh("node-a", "nft flush ruleset");
      await served();
      await underTraffic(async () => {
        await lab.agent.start();
        await api.start();
        await churn();
      });
    },
  };

  async function served() {
    for (const family of [4, 6]) {
      const connect = () => lab.connect("a3", "steady", { family, timeoutMs: 50 });
      await until(connect, /^[ab]1$/, { what: "The steady Service" });
    }
  }
  return { lab, random, churn, clear, faults };
}

Deno.test(`churn, kills, flushes and outages end in a fresh render's rules (seed ${SEED})`, async () => {
  const soak = await startSoak();
  await using lab = soak.lab;
  await soak.churn(40);
  for (let round = 0; round < FAULT_ROUNDS; round++) {
    const waiting = [...Object.keys(soak.faults), "flush"];
    while (waiting.length) {
      const [fault] = waiting.splice(soak.random.below(waiting.length), 1);
      await soak.faults[fault]().catch((cause) => {
        throw new Error(`Round ${round}, ${fault}:\n${lab.agent.log()}`, { cause });
      });
    }
    await lab.settle();
    await matchesRender(lab);
  }
});

Deno.test(`one agent's memory and descriptors do not grow with its work (seed ${SEED})`, async () => {
  const soak = await startSoak();
  await using lab = soak.lab;
  const samples = [];
  for (let round = 0; round < GROWTH_ROUNDS; round++) {
    await soak.faults.flush();
    if (LONG) await soak.faults.partition();
    await soak.churn(CHANGES_A_ROUND);
    if (round === GROWTH_ROUNDS - 1) await lab.settle().then(() => matchesRender(lab));
    // Each sample is of the same cluster, so that Services' own listeners do not count.
    await soak.clear();
    await lab.settle();
    samples.push({ mib: usageOf(lab.agent.pid).mib, descriptors: descriptorsOf(lab.agent.pid) });
  }
  await matchesRender(lab);

  // The first third warms up. The lowest of the last is what was really kept.
  const third = GROWTH_ROUNDS / 3;
  const [middle, last] = [1, 2].map((n) => samples.slice(n * third, (n + 1) * third));
  const of = (some, field) => some.map((sample) => sample[field]);
  const growth = (field) => Math.min(...of(last, field)) - Math.max(...of(middle, field));
  assert.ok(growth("descriptors") <= 0, `Descriptors: ${of(samples, "descriptors")}`);
  assert.ok(growth("mib") < MEMORY_SLACK_MIB, `MiB: ${of(samples, "mib").map(Math.round)}`);
});
