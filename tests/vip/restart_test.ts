/** What becomes of a VIP while its agent is away. */
import assert from "node:assert/strict";
import { FAMILIES, sleep, until } from "../lab/mod.ts";
import {
  activeNodes,
  ANNOUNCE,
  balancer,
  plug,
  serves,
  startLan,
  staysWith,
  takeoversOf,
  unplug,
  VIP,
  waitForActive,
} from "./lan.ts";

Deno.test("the active node's agent restarts, crashes and stalls, and nothing moves or fails", async () => {
  await using lab = await startLan(balancer(["b1"]));
  const { agent } = lab;
  await lab.unbroken("ext", VIP, async () => {
    for (const how of ["SIGTERM", "SIGKILL"]) {
      await agent.stop(how);
      // Flush the cache, as for a client that has just been switched on.
      await lab.sh("ext", "ip neigh flush all");
      await sleep(1000);
      await agent.start(ANNOUNCE);
      await until(() => agent.log(), /Keeping a VIP/);
    }
    agent.signal("SIGSTOP");
    await sleep(3000);
    agent.signal("SIGCONT");
    await staysWith(lab, ["node-a"], undefined, 1000);
  }, { timeoutMs: 950 });
  assert.equal(await takeoversOf(lab.peer), 0);
});

Deno.test("a node that dies while its agent is stopped is not waited for", async () => {
  await using lab = await startLan(balancer(["b1"]), { flags: ["--announce-grace=1h"] });
  await lab.agent.stop();
  await staysWith(lab, ["node-a"]);
  await unplug(lab, "node-a");
  await serves(lab, "b1");
  // The node returns with no agent to release the VIP, and within its grace, so the other yields.
  await plug(lab, "node-a");
  await waitForActive(lab, ["node-a"]);
  await serves(lab, "b1");
});

Deno.test("an agent that stays away loses its VIPs, at once with no grace", async () => {
  await using lab = await startLan(balancer(["b1"]), { flags: ["--announce-grace=0s"] });
  await lab.agent.stop();
  assert.ok(!(await activeNodes(lab)).includes("node-a"));
  await waitForActive(lab, ["node-b"]);

  await lab.agent.start(ANNOUNCE);
  lab.peer.signal("SIGSTOP");
  await waitForActive(lab, ["node-a"]);
  lab.peer.signal("SIGCONT");
  await staysWith(lab, ["node-a"]);
  assert.doesNotMatch(lab.agent.log(), /Released/);
});

Deno.test("with every agent away the VIPs stay, until a node that can serve them asks", async () => {
  await using lab = await startLan(balancer(["b1"]), { flags: ["--announce-grace=1s"] });
  await lab.peer.stop();
  await lab.agent.stop();
  await staysWith(lab, ["node-a"], undefined, 12_000);
  await lab.sh("ext", "ip neigh flush all");
  await serves(lab, "b1");

  await lab.peer.start(ANNOUNCE);
  await waitForActive(lab, ["node-b"]);
  await serves(lab, "b1");
  await lab.agent.start(ANNOUNCE);
  await staysWith(lab, ["node-b"]);
});

Deno.test("a stopped agent's kernel refuses to yield until its grace is over", async () => {
  await using lab = await startLan(balancer(["b1"]), { flags: ["--announce-grace=20s"] });
  await lab.unbrokenOnAll(FAMILIES.map((family) => ["ext", VIP, { family }]), async () => {
    const stopping = performance.now();
    await lab.agent.stop();
    await until(() => activeNodes(lab), ["node-b"], { withinMs: 40_000, everyMs: 200 });
    assert.ok(performance.now() - stopping > 19_000);
    await waitForActive(lab, ["node-b"]);
  }, { everyMs: 50, timeoutMs: 5000 });
});

Deno.test("SIGUSR2 hands the VIPs over, and a node that is alone takes them back", async () => {
  await using lab = await startLan(balancer(["b1"]));
  lab.agent.signal("SIGUSR2");
  await waitForActive(lab, ["node-b"]);
  await staysWith(lab, ["node-b"]);
  await lab.agent.stop();
  lab.peer.signal("SIGUSR2");
  await until(() => lab.peer.log(), /handed over[^]*Took a VIP/);
  await serves(lab, "b1");
});
