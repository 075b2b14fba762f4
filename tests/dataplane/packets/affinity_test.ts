import assert from "node:assert/strict";
import { FAMILIES, service, sleep, slice, startLab, until } from "../../lab/mod.ts";
import { ALL_PROTOCOLS, CLIENTS, expectPackets, EXPOSED, FRONTENDS, LB, UPLINK } from "./expect.ts";
import { distinct, STICKY, stickyClients } from "./sticky.ts";

const EVERYONE = ["a1", "a2", "b1", "b2"];
const web = (endpoints, spec) => service("web", { endpoints, ...EXPOSED, ...STICKY, ...spec });

for (const protocol of ["tcp", "udp", "sctp"]) {
  Deno.test(`over ${protocol}, a client has one endpoint for all of a port's addresses`, async () => {
    await using lab = await startLab(web(EVERYONE, { protocols: ALL_PROTOCOLS }));
    const ask = await stickyClients(lab, 12);
    const chosen = await ask("web", { protocol });
    assert.ok(distinct(chosen).length > 1);
    for (const [target, via] of FRONTENDS) {
      assert.deepEqual(await ask(target, { ...via, protocol }), chosen);
    }
    for (const family of FAMILIES) {
      for (const from of CLIENTS) {
        const first = await lab.connect(from, LB, { family, protocol });
        assert.ok(EVERYONE.includes(first), `${from}: ${first}`);
        const rows = FRONTENDS.map(([target, via]) => [from, target, first, via]);
        await expectPackets(lab, rows, { families: [family], protocols: [protocol] });
      }
    }
  });
}

Deno.test("sticky packets keep their source, and have valid checksums", async () => {
  await using lab = await startLab(web(["b1"]));
  await lab.settle(web(["b1", "b2"]));
  // Over veth nobody computes or verifies a checksum, unless offloading is off on every hop.
  const links = {
    a3: ["eth0"],
    ext: ["eth0"],
    "node-a": ["eth0", "pod-a3"],
    "node-b": ["eth0", "pod-b1", "pod-b2"],
    b1: ["eth0"],
    b2: ["eth0"],
  };
  for (const [host, names] of Object.entries(links)) {
    await lab.sh(host, names.map((name) => `ethtool -K ${name} rx off tx off`).join("\n"));
  }
  for (const family of FAMILIES) {
    for (const protocol of ["tcp", "udp"]) {
      for (const [from, seenAs] of [["a3", "a3"], ["ext", UPLINK], ["node-a", UPLINK]]) {
        const who = await lab.connect(from, "web", { family, protocol });
        assert.match(who, /^b[12]$/, `${from} over ${protocol}, IPv${family}: ${who}`);
        await expectPackets(lab, [[from, "web", who, { seenAs }]], {
          families: [family],
          protocols: [protocol],
        });
      }
    }
  }
  const { sourcePort } = await lab.probe("a3", "web", { protocol: "udp", sourcePort: 5353 });
  assert.equal(sourcePort, 5353);
});

Deno.test("clients stay put while other endpoints come and go", async () => {
  await using lab = await startLab(web(["a2", "b1"]));
  const ask = await stickyClients(lab);
  const chosen = await ask("web");
  assert.deepEqual(distinct(chosen), ["a2", "b1"]);
  for (const endpoints of [EVERYONE, ["a2", "b1", "b2"], ["b1", "a1", "a2"]]) {
    await lab.settle(web(endpoints));
    assert.deepEqual(await ask("web"), chosen);
  }
});

Deno.test("a client whose endpoint leaves gets a new one, and stays when the old returns", async () => {
  await using lab = await startLab(web(["a1", "a2", "b1"]));
  const ask = await stickyClients(lab);
  let chosen = await ask("web");
  const departures = {
    a1: ["a2", "b1"],
    a2: ["a1", { host: "a2", ready: false }, "b1"],
    b1: ["a1", "a2", { host: "b1", ready: false, serving: true, terminating: true }],
  };
  for (const [leaver, endpoints] of Object.entries(departures)) {
    await lab.settle(web(endpoints));
    const moved = await ask("web");
    assert.ok(chosen.includes(leaver) && !moved.includes(leaver));
    assert.deepEqual(moved.map((who, i) => chosen[i] === leaver ? leaver : who), chosen);
    // The old affinity entries are deleted after the commit, so wait for that.
    const entries = async () =>
      (await lab.sh("node-a", "nft list ruleset")).match(/ \. \S+ timeout \S+ expires /g).length;
    await until(entries, moved.length);
    await lab.settle(web(["a1", "a2", "b1"]));
    assert.deepEqual(await ask("web"), moved);
    chosen = moved;
  }
});

Deno.test("clients of a lone endpoint stay with it when the Service grows", async () => {
  await using lab = await startLab(web(["b1"]));
  const ask = await stickyClients(lab, 8);
  await ask("web");
  await lab.settle(web(EVERYONE));
  assert.deepEqual(distinct(await ask("web")), ["b1"]);
});

Deno.test("affinity lasts while it is used, and ends after its timeout", async () => {
  const sessionAffinityConfig = { clientIP: { timeoutSeconds: 2 } };
  await using lab = await startLab([
    web(EVERYONE, { sessionAffinityConfig }),
    service("patient", { endpoints: EVERYONE, ...STICKY }),
  ]);
  const ask = await stickyClients(lab, 8);
  const [chosen, lasting] = [await ask("web"), await ask("patient")];
  for (const end = Date.now() + 2500; Date.now() < end; await sleep(200)) {
    assert.deepEqual(await ask("web"), chosen);
  }
  await sleep(2300);
  assert.notDeepEqual(await ask("web"), chosen);
  assert.deepEqual(await ask("patient"), lasting);
});

Deno.test("Services with the same endpoints choose apart, and affinity can be turned off", async () => {
  await using lab = await startLab([
    web(EVERYONE),
    service("twin", { endpoints: EVERYONE, ...STICKY }),
  ]);
  const ask = await stickyClients(lab, 12);
  const [chosen, twin] = [await ask("web"), await ask("twin")];
  assert.notDeepEqual(chosen, twin);
  assert.deepEqual([await ask("web"), await ask("twin")], [chosen, twin]);
  await lab.settle(web(EVERYONE, { sessionAffinity: "None" }));
  await expectPackets(lab, [["ext", "web", EVERYONE.join(" ")]]);
  assert.deepEqual(await ask("twin"), twin);
});

Deno.test("affinity never sends a client to an endpoint that policy Local forbids", async () => {
  await using lab = await startLab(web(EVERYONE, { externalTrafficPolicy: "Local" }));
  const ask = await stickyClients(lab);
  const anywhere = await ask("web");
  const here = await ask(LB);
  assert.deepEqual(distinct(here), ["a1", "a2"]);
  assert.deepEqual(here.map((who, i) => anywhere[i].startsWith("b") ? anywhere[i] : who), anywhere);
  assert.deepEqual(await ask(LB), here);
});

Deno.test("affinity keeps the port where one address serves on two", async () => {
  await using lab = await startLab([
    web(["a1"]),
    FAMILIES.map((family) => slice("web", ["a1"], { family, name: `more-${family}`, port: 8081 })),
  ]);
  for (const family of FAMILIES) {
    const ports = new Set();
    for (let i = 0; i < 30; i++) ports.add((await lab.probe("a3", "web", { family })).port);
    assert.match([...ports].join(), /^808[01]$/);
  }
});

Deno.test("a restart keeps affinity, even if endpoints changed meanwhile", async () => {
  await using lab = await startLab(web(["a2", "b1"]));
  const ask = await stickyClients(lab);
  const chosen = await ask("web");
  await lab.agent.stop();
  await lab.apply(web(EVERYONE), service("earlier", { endpoints: ["a1", "b2"], ...STICKY }));
  await lab.agent.start();
  await lab.settle();
  assert.deepEqual(await ask("web"), chosen);
});
