/** Elections on a simulated link, with a simulated clock so that thousands of histories can run. */
import assert from "node:assert/strict";
import * as fc from "fast-check";
import { encodeGratuitous } from "../../../rules/packet/neighbour.ts";
import { Election, parseAdvert, STEP_MS } from "../../../rules/vip/mod.ts";

const VIP = "10.0.0.200";
const ROUTER = { address: "10.0.0.254", mac: "02:00:00:00:00:fe" };
const TICK_MS = 10;

class Host {
  /** Hosts reach each other only within one island. The router is on island 0. */
  island = 0;
  isRunning = true;
  /** Whether the host's kernel has the VIP. */
  has = false;
  inbox = [];

  constructor(link, n, phase) {
    Object.assign(this, { link, phase, node: `node-${n}`, mac: `02:00:00:00:00:0${n}` });
    this.address = `10.0.0.${9 - n}`;
    this.startAgent();
  }

  startAgent(fitness = "healthy") {
    [this.inbox, this.isRunning] = [[], true];
    this.election = new Election(this, [192, 255]);
    this.election.join(VIP, fitness, this.has);
  }

  take = () => this.has = true;
  release = () => this.has = false;
  isOwnMac = (mac) => mac === this.mac;
  sourceFor = () => this.address;
  neighbours = () => [ROUTER];
  send = (frame) => this.link.carry(this, frame);
}

class Link {
  now = 0;
  filtersVrrp = false;
  isLost = () => false;
  /** For each island, the host that its clients have in their ARP caches. */
  cached = [];

  constructor(phases) {
    this.hosts = phases.map((phase, n) => new Host(this, n, phase * TICK_MS));
  }

  get activeNodes() {
    return this.hosts.filter(({ has }) => has);
  }

  carry(from, frame) {
    const advert = parseAdvert(frame);
    if (advert && this.filtersVrrp) return;
    const [sender, target] = [28, 38].map((at) => frame.slice(at, at + 4).join("."));
    const isProbe = !advert && sender !== target;
    const answer = (station) => from.inbox.push(encodeGratuitous(station, target));
    if (isProbe && target === ROUTER.address && !from.island) answer(ROUTER);
    if (!advert && !isProbe && frame[0] & 1) this.cached[from.island] = from;
    for (const host of this.hosts) {
      if (host === from || host.island !== from.island || this.isLost()) continue;
      if (!isProbe) host.inbox.push(frame);
      else if (target === VIP && host.has) answer(host);
    }
  }

  run(ms, eachTick = () => {}) {
    for (const end = this.now + ms; this.now < end; this.now += TICK_MS) {
      const due = this.hosts.filter((each) => each.isRunning && this.now % STEP_MS === each.phase);
      // Hosts that step in the same tick do not see each other's frames until their next step.
      for (const host of due) {
        for (const frame of host.inbox.splice(0)) host.election.receive(frame, this.now);
      }
      for (const host of due) host.election.step(this.now);
      eachTick();
    }
  }

  /** Runs for `ms`, and returns the only active node. */
  activeAfter(ms) {
    this.run(ms);
    assert.equal(this.activeNodes.length, 1);
    return this.activeNodes[0];
  }

  keeps(host, ms) {
    this.run(ms, () => assert.ok(this.activeNodes.length === 1 && host.has));
  }
}

const phases = fc.array(fc.nat(STEP_MS / TICK_MS - 1), { minLength: 2, maxLength: 4 });
const forAnyPhases = (...parts) =>
  fc.assert(fc.property(phases, ...parts), { seed: 1, numRuns: 150 });

Deno.test("nodes that start at once have one active node within 2 s, whether or not VRRP passes", async () => {
  await forAnyPhases(fc.boolean(), (all, filtersVrrp) => {
    const link = Object.assign(new Link(all), { filtersVrrp });
    link.keeps(link.activeAfter(2000), 10_000);
  });
});

Deno.test("nodes that find a VIP free in the same moment do not both take it", async () => {
  await forAnyPhases(fc.nat(3000), (all, before) => {
    const link = new Link([...all, all[0]]);
    const takenOnce = (ms) => {
      const takers = new Set();
      const former = link.activeNodes;
      link.run(
        ms,
        () => link.activeNodes.forEach((each) => former.includes(each) || takers.add(each)),
      );
      assert.equal(takers.size, 1);
      return [...takers][0];
    };
    takenOnce(2500 + before).election.handOver(link.now);
    takenOnce(1000).election.join(VIP, "last resort");
    Object.assign(takenOnce(2000), { isRunning: false, has: false });
    takenOnce(1000);
  });
});

Deno.test("a silent active node is replaced within 500 ms, and yields when it returns", async () => {
  await forAnyPhases(fc.nat(3000), fc.nat(20_000), (all, before, away) => {
    const link = new Link(all);
    const first = link.activeAfter(2500 + before);
    first.island = 1;
    link.run(500);
    assert.ok(link.activeNodes.some((each) => each !== first));
    link.run(300 + away);
    const [second, third] = link.activeNodes.filter((each) => each !== first);
    assert.equal(third?.node, undefined);
    first.island = 0;
    assert.equal(link.activeAfter(500).node, second.node);
    link.keeps(second, 6000);
  });
});

Deno.test("where VRRP is filtered, two active nodes never both yield, and clients learn which is left", () => {
  // Try every offset between the two nodes' conflict checks.
  for (let offset = 0; offset < 2000; offset += STEP_MS) {
    for (const away of [0, 500, 1000, 1500]) {
      const link = Object.assign(new Link([0, 0]), { filtersVrrp: true });
      link.hosts[0].island = 1;
      link.hosts[0].isRunning = false;
      link.run(offset);
      link.hosts[0].startAgent();
      link.run(3000 + away);
      assert.equal(link.activeNodes.length, 2);
      [link.hosts[0].island, link.cached] = [0, []];
      link.run(
        3000,
        () => assert.ok(link.activeNodes.length, `No node is active: ${offset}, ${away}`),
      );
      assert.deepEqual(link.activeNodes.map(({ node }) => node), [link.cached[0]?.node]);
    }
  }
});

Deno.test("a node that was isolated, or started so, never displaces the active node", async () => {
  await forAnyPhases(fc.nat(20_000), fc.boolean(), (all, away, restarts) => {
    const link = new Link(all);
    const active = link.activeAfter(2500);
    const other = link.hosts.find((each) => each !== active);
    other.island = 1;
    if (restarts) other.startAgent();
    link.run(away);
    other.island = 0;
    link.run(2000, () => assert.ok(active.has));
    link.keeps(active, 2000);
  });
});

Deno.test("stalls and restarts of any agent, and a link that loses one frame in fifty, move nothing", async () => {
  const pauses = fc.array(fc.tuple(fc.nat(3), fc.nat(5000), fc.boolean()), { maxLength: 5 });
  await forAnyPhases(pauses, fc.nat(49), (all, events, offset) => {
    const link = new Link(all);
    const active = link.activeAfter(2500);
    let frames = offset;
    link.isLost = () => ++frames % 50 === 0;
    for (const [n, ms, restarts] of events) {
      const host = link.hosts[n % all.length];
      host.isRunning = false;
      link.keeps(active, ms);
      if (restarts) host.startAgent();
      host.isRunning = true;
      link.keeps(active, 300);
    }
  });
});

Deno.test("after any history, one node is active within 2 s: a healthy one if there is any", async () => {
  const fitness = fc.constantFrom("none", "last resort", "healthy");
  const events = fc.array(fc.tuple(fc.nat(3), fc.nat(2), fitness, fc.nat(3000)), { maxLength: 12 });
  await forAnyPhases(events, (all, history) => {
    const link = new Link(all);
    for (const [n, island, fit, ms] of history) {
      const host = link.hosts[n % all.length];
      host.island = island;
      host.election.join(VIP, fit);
      link.run(ms);
    }
    for (const host of link.hosts) host.island = 0;
    link.run(2000);
    const fitnessOf = ({ election }) => election.machines.get(VIP).fitness;
    const best = ["healthy", "last resort"].find((each) =>
      link.hosts.map(fitnessOf).includes(each)
    );
    assert.equal(link.activeNodes.length, best ? 1 : 0);
    link.run(1500);
    assert.deepEqual(link.activeNodes.map(fitnessOf), best ? [best] : []);
    if (best) link.keeps(link.activeNodes[0], 6000);
  });
});

Deno.test("a node that returns just after it took the VIP draws no client to itself", () => {
  for (let away = 0; away < 1200; away += TICK_MS) {
    const link = new Link([0, 2]);
    const active = link.activeAfter(2500);
    const other = link.hosts.find((each) => each !== active);
    other.island = 1;
    while (!other.has) link.run(TICK_MS);
    link.run(away);
    other.island = 0;
    link.run(2000, () => assert.equal(link.cached[0].node, active.node, `After ${away} ms`));
  }
});

Deno.test("an answer that is read after its sender's resignation delays no handover", () => {
  const link = new Link([0, 2]);
  const active = link.activeAfter(2500);
  const other = link.hosts.find((each) => each !== active);
  active.election.handOver(link.now);
  other.inbox.push(encodeGratuitous(active, VIP));
  assert.equal(link.activeAfter(300).node, other.node);
});

Deno.test("a healthy node outbids one with a higher address that has only last resorts", () => {
  const link = new Link([0, 1]);
  const [higher, healthy] = link.hosts;
  higher.election.join(VIP, "last resort");
  link.run(4000, () => assert.ok(!higher.has));
  assert.ok(healthy.has);
});

Deno.test("an endpoint that a backup learns of first moves nothing", () => {
  const link = new Link([0, 1]);
  for (const host of link.hosts) host.startAgent("last resort");
  const active = link.activeAfter(2000);
  link.hosts.find((each) => each !== active).election.join(VIP, "healthy");
  link.keeps(active, 700);
  active.election.join(VIP, "healthy");
  link.keeps(active, 5000);
});

Deno.test("a node that cannot read all its frames takes nothing", () => {
  const [host] = new Link([0]).hosts;
  let now = 0;
  for (; now < 5000; now += STEP_MS) host.election.step(now, true);
  assert.equal(host.has, false);
  for (; now < 6500; now += STEP_MS) host.election.step(now);
  assert.equal(host.has, true);
});
