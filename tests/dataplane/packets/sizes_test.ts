/** The ruleset takes another form as a Service grows, so each feature is tried at each size. */
import assert from "node:assert/strict";
import { FAMILIES, matchesRender, service, sleep, slice, startLab, until } from "../../lab/mod.ts";
import { manyClients, NODE_PORT, range, VIA_NODE_PORT } from "./expect.ts";
import { STICKY } from "./sticky.ts";

const SIZES = [1, 8, 9, 40, 129, 300];
const member = (n) => ({
  4: `10.244.${16 + (n >> 7)}.${1 + (n & 127)}`,
  6: `fd00:244:0:16::${(n + 1).toString(16)}`,
});

/** Pod a1 plays all `size` endpoints. Each answers with its number and port. */
async function startManyEndpoints(size) {
  const lab = await startLab();
  await lab.addAddresses("a1", ["10.244.16.0/20", "fd00:244:0:16::/64"]);
  for (const n of range(size)) {
    for (const ip of Object.values(member(n))) {
      for (const port of n % 3 ? [8080] : [8080, 8081]) lab.listen("a1", ip, port, `${n}:${port}`);
    }
  }
  return lab;
}

const portOf = (n, differing) => differing && n % 3 === 0 ? 8081 : 8080;
const namesOf = (size, differing) => range(size).map((n) => `${n}:${portOf(n, differing)}`);

/** `size` endpoints on this node, and under policy Local one more on the other. */
function serviceOfSize(size, { differing, ...spec } = {}) {
  const on = (port) => [
    ...range(size).filter((n) => portOf(n, differing) === port)
      .map((n) => ({ host: member(n), nodeName: "node-a" })),
    ...spec.externalTrafficPolicy && port === 8080 ? ["b1"] : [],
  ];
  return [
    service("web", { nodePort: NODE_PORT, ...spec }),
    FAMILIES.map((family) =>
      [8080, 8081].map((port) =>
        slice("web", on(port), { family, port, name: `web-${family}-${port}` })
      )
    ),
  ];
}

async function expectOnly(wanted, ask, what) {
  for (const _ of range(16)) {
    const who = await ask();
    assert.ok(wanted.includes(who), `${what}: reached ${who}`);
  }
}

/** Asks until all of `wanted` have answered. Nobody else may. */
async function expectAll(wanted, ask, what) {
  const [allowed, unseen] = [new Set(wanted), new Set(wanted)];
  for (let i = 0; unseen.size; i++) {
    // By then a fair choice misses one endpoint once in millions of runs.
    assert.ok(i < 30 + wanted.length * 22, `${what}: never reached ${[...unseen]}`);
    const who = await ask();
    assert.ok(allowed.has(who), `${what}: reached ${who}`);
    unseen.delete(who);
  }
}

const LOCAL = { externalTrafficPolicy: "Local" };
const VARIANTS = [
  {},
  { differing: true, ...LOCAL },
  { ...STICKY },
  { differing: true, ...STICKY, ...LOCAL },
];

for (const size of SIZES) {
  Deno.test(`a Service of ${size} uses each endpoint, with affinity, policy Local and differing ports`, async () => {
    await using lab = await startManyEndpoints(size);
    const client = await manyClients(lab);
    let clients = 0;
    for (const [v, variant] of VARIANTS.entries()) {
      await lab.settle(serviceOfSize(size, variant));
      const local = namesOf(size, variant.differing);
      const anywhere = variant.externalTrafficPolicy ? [...local, "b1"] : local;
      for (const family of FAMILIES) {
        const what = `IPv${family} ${JSON.stringify(variant)}`;
        const from = (n, target, options) =>
          lab.connect("ext", target, { family, source: client(n)[family], ...options });

        const frontends = [[anywhere, "web"], [local, "node-a", VIA_NODE_PORT]];
        for (const [f, [wanted, target, via]] of frontends.entries()) {
          const newcomer = (protocol) => () => from(clients++, target, { ...via, protocol });
          await expectOnly(wanted, newcomer("tcp"), what);
          // Seeing each of hundreds takes thousands of tries, so there the paths take turns.
          const hasTurn = size <= 9 || (f + family + SIZES.indexOf(size)) % VARIANTS.length === v;
          if (hasTurn) await expectAll(wanted, newcomer("udp"), what);
        }
        if (!variant.sessionAffinity) continue;
        for (const n of range(10).map(() => clients++)) {
          const first = await from(n, "node-a", VIA_NODE_PORT);
          assert.ok(local.includes(first), `${what}: reached ${first}`);
          const again = [
            await from(n, "web"),
            await from(n, "node-a", VIA_NODE_PORT),
          ];
          assert.deepEqual(again, [first, first], what);
        }
      }
    }
    await matchesRender(lab);
  });
}

for (const spec of [{}, STICKY]) {
  Deno.test(`a ${spec === STICKY ? "sticky" : "plain"} Service grows and shrinks through every size with no failed connection`, async () => {
    await using lab = await startManyEndpoints(300);
    await lab.settle(serviceOfSize(1, { ...spec, protocols: ["TCP"] }));
    const answers = new Set();
    let done = false;
    const traffic = FAMILIES.map(async (family) => {
      while (!done) {
        answers.add(await lab.connect("a3", "web", { family }));
        await sleep(5);
      }
    });
    try {
      await until(() => answers.size);
      for (const size of [...SIZES, 129, 40, 9, 8, 1, 300, 1]) {
        await lab.settle(serviceOfSize(size, { ...spec, protocols: ["TCP"] }));
      }
    } finally {
      done = true;
      await Promise.all(traffic);
    }
    // The first member never leaves, so a sticky client never leaves it.
    const allowed = new Set(namesOf(spec === STICKY ? 1 : 300));
    assert.deepEqual([...answers.difference(allowed)], []);
    await matchesRender(lab);
  });
}
