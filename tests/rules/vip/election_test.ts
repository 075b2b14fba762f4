/** Elections on a simulated link, whose clock allows thousands of histories. */
import assert from "node:assert/strict";
import * as fc from "fast-check";
import { encodeGratuitous } from "../../../rules/packet/neighbour.ts";
import { Election, parseAdvert, STEP_MS } from "../../../rules/vip/mod.ts";

const VIP = "10.0.0.200";
const ROUTER = { address: "10.0.0.254", mac: "02:00:00:00:00:fe" };
const TICK_MS = 10;

class Host {
  /** Hosts hear each other only within one island. The router is on island 0. */
  island = 0;
  isRunning = true;
  /** As its kernel has it. */
  has = false;
  inbox = [];

  constructor(link, n, phase) {
    Object.assign(this, { link, phase, node: `node-${n}`, mac: `02:00:00:00:00:0${n}` });
    this.address = `10.0.0.${9 - n}`;
    this.startAgent();
  }

  startAgent(fitness = "sound") {
    [this.inbox, this.isRunning] = [[], true];
    this.election = new Election(this, [192, 255]);
    this.election.stand(VIP, fitness, this.has);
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
  /** Whom the clients of each island send to. */
  cached = [];

  constructor(phases) {
    this.hosts = phases.map((phase, n) => new Host(this, n, phase * TICK_MS));
  }

  get holders() {
    return this.hosts.filter(({ has }) => has);
  }

  carry(from, frame) {
    const advert = parseAdvert(frame);
    if (advert && this.filtersVrrp) return;
    const [sender, target] = [28, 38].map((at) => frame.slice(at, at + 4).join("."));
    const isQuestion = !advert && sender !== target;
    const answer = (station) => from.inbox.push(encodeGratuitous(station, target));
    if (isQuestion && target === ROUTER.address && !from.island) answer(ROUTER);
    if (!advert && !isQuestion && frame[0] & 1) this.cached[from.island] = from;
    for (const host of this.hosts) {
      if (host === from || host.island !== from.island || this.isLost()) continue;
      if (!isQuestion) host.inbox.push(frame);
      else if (target === VIP && host.has) answer(host);
    }
  }

  run(ms, eachTick = () => {}) {
    for (const end = this.now + ms; this.now < end; this.now += TICK_MS) {
      const due = this.hosts.filter((each) => each.isRunning && this.now % STEP_MS === each.phase);
      // Those of one tick do not hear each other until their next.
      for (const host of due) {
        for (const frame of host.inbox.splice(0)) host.election.hear(frame, this.now);
      }
      for (const host of due) host.election.step(this.now);
      eachTick();
    }
  }

  /** The one holder, after so long. */
  holderAfter(ms) {
    this.run(ms);
    assert.equal(this.holders.length, 1);
    return this.holders[0];
  }

  keeps(host, ms) {
    this.run(ms, () => assert.ok(this.holders.length === 1 && host.has));
  }
}

const phases = fc.array(fc.nat(STEP_MS / TICK_MS - 1), { minLength: 2, maxLength: 4 });
const holds = (...parts) => fc.assert(fc.property(phases, ...parts), { seed: 1, numRuns: 150 });

Deno.test("nodes that start at once have one holder within 2 s, whether or not VRRP passes", () => {
  holds(fc.boolean(), (all, filtersVrrp) => {
    const link = Object.assign(new Link(all), { filtersVrrp });
    link.keeps(link.holderAfter(2000), 10_000);
  });
});

Deno.test("nodes that find an address free in the same moment do not both take it", () => {
  holds(fc.nat(3000), (all, before) => {
    const link = new Link([...all, all[0]]);
    const takenOnce = (ms) => {
      const takers = new Set();
      const former = link.holders;
      link.run(ms, () => link.holders.forEach((each) => former.includes(each) || takers.add(each)));
      assert.equal(takers.size, 1);
      return [...takers][0];
    };
    takenOnce(2500 + before).election.handOver(link.now);
    takenOnce(1000).election.stand(VIP, "last resort");
    Object.assign(takenOnce(2000), { isRunning: false, has: false });
    takenOnce(1000);
  });
});

Deno.test("a silent holder is replaced within 500 ms, and yields when it returns", () => {
  holds(fc.nat(3000), fc.nat(20_000), (all, before, away) => {
    const link = new Link(all);
    const first = link.holderAfter(2500 + before);
    first.island = 1;
    link.run(500);
    assert.ok(link.holders.some((each) => each !== first));
    link.run(300 + away);
    const [second, third] = link.holders.filter((each) => each !== first);
    assert.equal(third?.node, undefined);
    first.island = 0;
    assert.equal(link.holderAfter(500).node, second.node);
    link.keeps(second, 6000);
  });
});

Deno.test("where VRRP is filtered, two holders never both yield, and clients learn which is left", () => {
  // The two look for a second host in every phase of each other.
  for (let offset = 0; offset < 2000; offset += STEP_MS) {
    for (const away of [0, 500, 1000, 1500]) {
      const link = Object.assign(new Link([0, 0]), { filtersVrrp: true });
      link.hosts[0].island = 1;
      link.hosts[0].isRunning = false;
      link.run(offset);
      link.hosts[0].startAgent();
      link.run(3000 + away);
      assert.equal(link.holders.length, 2);
      [link.hosts[0].island, link.cached] = [0, []];
      link.run(3000, () => assert.ok(link.holders.length, `Nobody holds it: ${offset}, ${away}`));
      assert.deepEqual(link.holders.map(({ node }) => node), [link.cached[0]?.node]);
    }
  }
});

Deno.test("a node that was cut off, or started so, never unseats the holder", () => {
  holds(fc.nat(20_000), fc.boolean(), (all, away, restarts) => {
    const link = new Link(all);
    const holder = link.holderAfter(2500);
    const other = link.hosts.find((each) => each !== holder);
    other.island = 1;
    if (restarts) other.startAgent();
    link.run(away);
    other.island = 0;
    link.run(2000, () => assert.ok(holder.has));
    link.keeps(holder, 2000);
  });
});

Deno.test("stalls and restarts of any agent, and a link that loses one frame in fifty, move nothing", () => {
  const pauses = fc.array(fc.tuple(fc.nat(3), fc.nat(5000), fc.boolean()), { maxLength: 5 });
  holds(pauses, fc.nat(49), (all, events, offset) => {
    const link = new Link(all);
    const holder = link.holderAfter(2500);
    let frames = offset;
    link.isLost = () => ++frames % 50 === 0;
    for (const [n, ms, restarts] of events) {
      const host = link.hosts[n % all.length];
      host.isRunning = false;
      link.keeps(holder, ms);
      if (restarts) host.startAgent();
      host.isRunning = true;
      link.keeps(holder, 300);
    }
  });
});

Deno.test("after any history, one node holds the address within 2 s: a sound one if there is any", () => {
  const fitness = fc.constantFrom("none", "last resort", "sound");
  const events = fc.array(fc.tuple(fc.nat(3), fc.nat(2), fitness, fc.nat(3000)), { maxLength: 12 });
  holds(events, (all, history) => {
    const link = new Link(all);
    for (const [n, island, fit, ms] of history) {
      const host = link.hosts[n % all.length];
      host.island = island;
      host.election.stand(VIP, fit);
      link.run(ms);
    }
    for (const host of link.hosts) host.island = 0;
    link.run(2000);
    const fitnessOf = ({ election }) => election.candidacies.get(VIP).fitness;
    const best = ["sound", "last resort"].find((each) => link.hosts.map(fitnessOf).includes(each));
    assert.equal(link.holders.length, best ? 1 : 0);
    link.run(1500);
    assert.deepEqual(link.holders.map(fitnessOf), best ? [best] : []);
    if (best) link.keeps(link.holders[0], 6000);
  });
});

Deno.test("a node that returns just after it took the address draws no client to itself", () => {
  for (let away = 0; away < 1200; away += TICK_MS) {
    const link = new Link([0, 2]);
    const holder = link.holderAfter(2500);
    const other = link.hosts.find((each) => each !== holder);
    other.island = 1;
    while (!other.has) link.run(TICK_MS);
    link.run(away);
    other.island = 0;
    link.run(2000, () => assert.equal(link.cached[0].node, holder.node, `After ${away} ms`));
  }
});

Deno.test("an answer that is read after its sender's resignation holds up no handover", () => {
  const link = new Link([0, 2]);
  const holder = link.holderAfter(2500);
  const other = link.hosts.find((each) => each !== holder);
  holder.election.handOver(link.now);
  other.inbox.push(encodeGratuitous(holder, VIP));
  assert.equal(link.holderAfter(300).node, other.node);
});

Deno.test("a sound node outbids one with a higher address that has only last resorts", () => {
  const link = new Link([0, 1]);
  const [higher, sound] = link.hosts;
  higher.election.stand(VIP, "last resort");
  link.run(4000, () => assert.ok(!higher.has));
  assert.ok(sound.has);
});

Deno.test("an endpoint that a backup hears of first moves nothing", () => {
  const link = new Link([0, 1]);
  for (const host of link.hosts) host.startAgent("last resort");
  const holder = link.holderAfter(2000);
  link.hosts.find((each) => each !== holder).election.stand(VIP, "sound");
  link.keeps(holder, 700);
  holder.election.stand(VIP, "sound");
  link.keeps(holder, 5000);
});

Deno.test("a node that cannot read all its frames takes nothing", () => {
  const [host] = new Link([0]).hosts;
  let now = 0;
  for (; now < 5000; now += STEP_MS) host.election.step(now, true);
  assert.equal(host.has, false);
  for (; now < 6500; now += STEP_MS) host.election.step(now);
  assert.equal(host.has, true);
});
