/** The fallback as a DNS server, on a site that has manifests and no cluster. */
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import dnsPacket from "dns-packet";
import * as fc from "fast-check";
import { command } from "../diagnose/helpers.ts";
import { address, clusterIp, FAMILIES, node, service, sleep, startLab, until } from "../lab/mod.ts";
import { SEED } from "../rules/histories.ts";
import {
  answeredBy,
  askDns,
  dig,
  DnsClient,
  dnsIp,
  dnsService,
  FALLBACK_PORT,
  framed,
  headless,
  queryFor,
  ZONE,
} from "./harness.ts";

const WEB = service("web", { endpoints: ["a1"] });
const members = (count) =>
  Array.from({ length: count }, (_, i) => `10.244.${9 + (i >> 7)}.${1 + i % 128}`);

async function startSite(objects = [], options = {}) {
  const lab = await startLab(
    [WEB, dnsService(undefined, { families: FAMILIES }), objects],
    options,
  );
  for (const family of FAMILIES) await answeredBy("agent", { family, from: "node-a" });
  return lab;
}

Deno.test("a labelled Service with no endpoints gives a site names, and that is no fault", async () => {
  await using lab = await startSite(headless("db", [{ host: "a2", hostname: "DB-0" }]));
  assert.equal(await dig(`db-0.db.${ZONE}`), address("a2"));
  assert.match((await command(lab, ["status"])).text, /is answered by edgeproxy/);
  const { questions, answers } = await askDns(`WeB.${ZONE.toUpperCase()}`);
  assert.deepEqual(
    [questions[0].name, answers[0].name],
    Array(2).fill(`WeB.${ZONE.toUpperCase()}`),
  );
  assert.equal(answers[0].ttl, 5);
  await lab.apply(headless("db", ["a1"]));
  await until(() => dig(`db.${ZONE}`), address("a1"));
});

const DETECTIONS = {
  "clusterCIDR": {},
  "the Node's pod ranges": { config: { clusterCIDR: "" } },
  "the bridge of a node with no pod ranges": { config: { clusterCIDR: "" }, bridged: true },
  "an interface's name": {
    config: {
      detectLocalMode: "InterfaceNamePrefix",
      detectLocal: { interfaceNamePrefix: "pod-" },
    },
  },
};

for (const [how, options] of Object.entries(DETECTIONS)) {
  Deno.test(`pods, known by ${how}, are answered, and the LAN is not`, async () => {
    await using lab = await startSite(
      options.bridged ? node("node-a", { podCIDRs: [] }) : [],
      options,
    );
    const answered = () => lab.agent.metric("edgeproxy_dns_answers_total");
    for (const family of FAMILIES) {
      for (const tcp of [false, true]) {
        assert.equal(await dig(`web.${ZONE}`, "A", { family, tcp }), clusterIp("web"));
        const before = await answered();
        assert.equal(await dig(`web.${ZONE}`, "A", { from: "ext", family, tcp }), "refused");
        for (const from of ["ext", "a3", "node-a"]) {
          const direct = { from, family, tcp, to: address("node-a", family), port: FALLBACK_PORT };
          assert.equal(
            await dig(`web.${ZONE}`, "A", { ...direct, timeoutMs: 100 }),
            "timeout",
            from,
          );
        }
        assert.equal(await answered(), before);
      }
    }
  });
}

Deno.test("a reply is cut to what the client accepts, and is whole over TCP", async () => {
  await using _lab = await startSite(
    [20, 60, 900].map((count) => headless(`n${count}`, members(count))),
  );
  const cases = [
    [20, {}, 512, false],
    [60, {}, 512, true],
    [60, { size: 100 }, 512, true],
    [60, { size: 1232 }, 1232, false],
    [900, { size: 1232 }, 1232, true],
    [900, { size: 65_535 }, 4096, true],
    [900, { tcp: true }, 65_535, false],
  ];
  for (const [count, options, most, isCut] of cases) {
    const { flag_tc, bytes, answers, additionals } = await askDns(
      `n${count}.${ZONE}`,
      "A",
      options,
    );
    const what = JSON.stringify([count, options]);
    assert.deepEqual([flag_tc, additionals.length], [isCut, options.size ? 1 : 0], what);
    assert.ok(isCut ? bytes <= most && bytes > most - 16 : answers.length === count, what);
  }
  // Only the additional records are missing here, which needs no second query.
  const srv = await askDns(`_tcp._tcp.n20.${ZONE}`, "SRV", { size: 1500 });
  assert.deepEqual([srv.flag_tc, srv.answers.length, srv.additionals.length], [false, 20, 1]);
  const firsts = new Set();
  for (let i = 0; i < 20; i++) firsts.add((await askDns(`n20.${ZONE}`)).answers[0].data);
  assert.ok(firsts.size > 3);
});

Deno.test("a malformed query gets FORMERR or silence, and others their own errors", async () => {
  await using lab = await startSite();
  const good = () => queryFor(`web.${ZONE}`, "A", { size: 1232 });
  const edited = (at, ...bytes) => good().fill(Buffer.from(bytes), at, at + bytes.length);
  const opt = good().subarray(-11);
  const cases = {
    "half a header": [good().subarray(0, 7), "timeout"],
    "a reply": [edited(2, 0x80), "timeout"],
    "half a question": [good().subarray(0, 20), "FORMERR"],
    "half an OPT record": [good().subarray(0, -4), "FORMERR"],
    "no question": [edited(4, 0, 0), "FORMERR"],
    "65,535 questions": [edited(4, 255, 255), "FORMERR"],
    "a pointer to itself": [edited(12, 0xc0, 12), "FORMERR"],
    "two OPT records": [Buffer.concat([edited(10, 0, 2), opt]), "FORMERR"],
    "an update": [edited(2, 5 << 3), "NOTIMP"],
    "the class CH": [edited(good().length - 13, 0, 3), "REFUSED"],
    "a zone transfer": [queryFor("cluster.local", "AXFR"), "REFUSED"],
  };
  for (const [name, [bytes, want]] of Object.entries(cases)) {
    using client = new DnsClient(want === "timeout" ? { timeoutMs: 200 } : {});
    const reply = await client.exchange(bytes);
    assert.equal(reply === "timeout" ? reply : dnsPacket.decode(reply).rcode, want, name);
  }
  const { additionals: [{ extendedRcode }] } = await askDns(`web.${ZONE}`, "A", {
    size: 1232,
    ednsVersion: 1,
  });
  assert.equal(extendedRcode, 1);

  const damage = fc.array(fc.tuple(fc.integer({ min: 2, max: good().length - 1 }), fc.nat(255)), {
    minLength: 1,
    maxLength: 4,
  });
  using client = new DnsClient();
  client.connect();
  for (const edits of await fc.sample(damage, { seed: SEED, numRuns: 1000 })) {
    const bytes = good();
    for (const [at, byte] of edits) bytes[at] = byte;
    client.socket.sendNow(bytes);
    assert.equal(await client.dig(`web.${ZONE}`), clusterIp("web"));
  }
  assert.ok(lab.agent.running);
});

Deno.test("TCP queries may be pipelined, and idle or surplus connections are closed", async () => {
  await using lab = await startSite();
  using client = new DnsClient({ tcp: true });
  client.connect();
  const both = Buffer.concat(["A", "AAAA"].map((type) => framed(queryFor(`web.${ZONE}`, type))));
  await client.socket.send(both.subarray(0, 1), 1000);
  await sleep(50);
  await client.socket.send(both.subarray(1), 1000);
  for (const family of FAMILIES) {
    assert.equal(dnsPacket.decode(await client.next()).answers[0].data, clusterIp("web", family));
  }

  const open = async () =>
    Number(await lab.sh("node-a", `ss -Htnp sport ${FALLBACK_PORT} | awk /pid=/ | wc -l`));
  using silent = new DisposableStack();
  for (let i = 0; i < 400; i++) {
    silent.use(new DnsClient({ tcp: true })).connect();
    if (i % 20 === 0) await sleep(20);
  }
  assert.equal(await dig(`web.${ZONE}`, "A", { tcp: true }), clusterIp("web"));
  const count = await open();
  assert.ok(count > 0 && count <= 257, `${count} connections`);
  await until(open, 0);
});

/** Has the pod a2 send queries as fast as it can. */
function startFlood(family = 4) {
  const [any, to] = [family === 4 ? "0.0.0.0" : "::", dnsIp(family)];
  const script = `
    const socket = Deno.listenDatagram({ transport: "udp", hostname: "${any}", port: 0 });
    const query = Uint8Array.fromHex("${queryFor(`web.${ZONE}`).toString("hex")}");
    for (;;) await socket.send(query, { transport: "udp", hostname: "${to}", port: 53 });`;
  return new Deno.Command("nsenter", {
    args: ["--net=/run/netns/a2", Deno.execPath(), "eval", "--unstable-net", script],
  }).spawn();
}

Deno.test("under a flood of queries, changes are committed and other pods are answered", async () => {
  await using lab = await startSite();
  await using _flood = startFlood();
  const received = () => lab.agent.metric("edgeproxy_dns_answers_total");
  await until(received, (count) => count > 5000);
  for (const host of ["b1", "b2", "a1"]) {
    await lab.apply(service("web", { endpoints: [host] }));
    await until(() => lab.connect("a3", "web"), host);
    await until(() => dig(`web.${ZONE}`, "A", { timeoutMs: 2000 }), clusterIp("web"));
  }
  const limiter = () => lab.sh("node-a", "nft list chain ip edgeproxy-dns limit-rate");
  await until(limiter, /counter packets [1-9]/, { withinMs: 60_000 });
});

for (const family of FAMILIES) {
  Deno.test(`an agent that is too slow for an IPv${family} flood still answers other pods`, async () => {
    await using lab = await startSite();
    await using _flood = startFlood(family);
    let isOver = false;
    const slowing = (async () => {
      for (; !isOver; await sleep(10)) {
        lab.agent.signal("SIGSTOP");
        await sleep(60);
        lab.agent.signal("SIGCONT");
      }
    })();
    try {
      const table = `${family === 4 ? "ip" : "ip6"} edgeproxy-dns`;
      const limiter = () => lab.sh("node-a", `nft list chain ${table} limit-rate`);
      await until(limiter, /over 500\/second/, { withinMs: 60_000 });
      const askOne = () => dig(`web.${ZONE}`, "A", { family });
      const answers = () => Promise.all(Array.from({ length: 20 }, askOne));
      await until(answers, Array(20).fill(clusterIp("web")));
    } finally {
      isOver = true;
      await slowing;
    }
  });
}
