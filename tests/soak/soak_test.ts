/** Long with `deno task test tests/soak --long`. $EDGEPROXY_SOAK_SEED gives another history. */
import assert from "node:assert/strict";
import { matchesRender, service, sharedApiServer, sleep, startLab, until } from "../lab/mod.ts";
import { sourceCommand } from "../lab/agent.ts";
import { descriptorsOf, usageOf } from "../lab/usage.ts";
import { churner, seeded } from "./churn.ts";

const LONG = Deno.env.get("EDGEPROXY_SOAK") === "long";
const SEED = Number(Deno.env.get("EDGEPROXY_SOAK_SEED") ?? 1);
const [FAULT_ROUNDS, GROWTH_ROUNDS, CHANGES_A_ROUND] = LONG ? [40, 60, 300] : [1, 6, 15];
/** Only the source can be given weigh.ts to preload. */
const FROM_SOURCE = !Deno.env.get("EDGEPROXY_BIN");
/** Compiled code still grows in a short run, and resident memory settles only in a long one. */
const SLACK = {
  descriptors: 0,
  ...FROM_SOURCE && { heapMib: 2, cHeapMib: 2 },
  ...LONG && { residentMib: 20 },
};

/** Resets each connection from node-a to the API server, as soon as node-a sends on it. */
const resetConnections = (port) =>
  `table ip cut {
  chain input {
    type filter hook input priority 0;
    iifname "lan" tcp dport ${port} reject with tcp reset;
  }
}`;

async function startSoak(options) {
  assert.ok(Number.isInteger(SEED), "EDGEPROXY_SOAK_SEED must be a whole number");
  const api = await sharedApiServer();
  const lab = await startLab(service("steady", { endpoints: ["a1", "b1"] }), { api, ...options });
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
  await soak.churn(25);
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

async function weigh(agent) {
  const outside = {
    descriptors: descriptorsOf(agent.pid).length,
    residentMib: usageOf(agent.pid).mib,
  };
  if (!FROM_SOURCE) return outside;
  const logged = agent.log().length;
  agent.signal("SIGUSR2");
  const [, weights] = await until(() => agent.log().slice(logged).match(/^weighed (.*})$/m));
  const { heap, cHeap } = JSON.parse(weights);
  return { ...outside, heapMib: heap / 2 ** 20, cHeapMib: cHeap / 2 ** 20 };
}

Deno.test(`one agent's memory and descriptors do not grow with its work (seed ${SEED})`, async () => {
  const preload = `--preload=${import.meta.dirname}/weigh.ts`;
  const soak = await startSoak(FROM_SOURCE && { command: sourceCommand(preload) });
  await using lab = soak.lab;
  const samples = [];
  for (let round = 0; round < GROWTH_ROUNDS; round++) {
    await soak.faults.flush();
    if (LONG) await soak.faults.partition();
    await soak.churn(CHANGES_A_ROUND);
    // Each sample is of the same cluster, so that Services' own listeners do not count.
    await soak.clear();
    await lab.settle();
    samples.push(await weigh(lab.agent));
  }
  await matchesRender(lab);

  // The first third warms up. The lowest of the last is what was really kept.
  const third = GROWTH_ROUNDS / 3;
  for (const [field, slack] of Object.entries(SLACK)) {
    const series = samples.map((sample) => sample[field]);
    const growth = Math.min(...series.slice(-third)) - Math.max(...series.slice(third, -third));
    const open = field === "descriptors" ? descriptorsOf(lab.agent.pid).join("\n") : "";
    assert.ok(
      growth <= slack,
      `${field} grew: ${series.map((n) => +n.toFixed(1)).join(" ")}\n${open}`,
    );
  }
});
