/** A lab on a real API server, with the churn and the faults that the soak tests put it through. */
import assert from "node:assert/strict";
import { service, sleep, startLab, until } from "../lab/mod.ts";
import { churner, seeded } from "./churn.ts";

export const LONG = Deno.env.get("EDGEPROXY_SOAK") === "long";
export const SEED = Number(Deno.env.get("EDGEPROXY_SOAK_SEED") ?? 1);

/** Resets each connection from node-a to the API server, as soon as node-a sends on it. */
const resetConnections = (port) =>
  `table ip cut {
  chain input {
    type filter hook input priority 0;
    iifname "lan" tcp dport ${port} reject with tcp reset;
  }
}`;

export async function startSoak(api, options) {
  assert.ok(Number.isInteger(SEED), "EDGEPROXY_SOAK_SEED must be a whole number");
  const lab = await startLab(service("steady", { endpoints: ["a1", "b1"] }), { api, ...options });
  const random = seeded(SEED);
  const { change, clear, changesSoFar } = churner(lab, random);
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
  return { lab, random, churn, clear, changesSoFar, faults };
}
