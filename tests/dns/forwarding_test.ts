/**
 * Names outside the cluster, which go to the node's own resolvers. Those run in this process, and
 * the agent gives up on them if it stalls, so a query that must be answered is repeated.
 */
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { nameserversIn } from "../../mod/dns/server/forwarder.ts";
import { address, service, sleep, startLab, until } from "../lab/mod.ts";
import {
  alias,
  answeredBy,
  askDns,
  dig,
  DnsClient,
  dnsIp,
  dnsService,
  MARK,
  queryFor,
  replyTo,
  serveDns,
  withResolvConf,
  ZONE,
} from "./harness.ts";

async function startWithResolvers(...resolvers) {
  const objects = [service("web"), alias("bank", "bank.example"), dnsService()];
  const lab = await startLab(objects, { start: false });
  const wrapper = withResolvConf(lab, ...resolvers.map((each) => `nameserver ${each}`));
  await lab.agent.start({ wrapper });
  await answeredBy("agent");
  return lab;
}

Deno.test("resolv.conf is read as people write it", () => {
  const text = "# nameserver 192.0.2.9\r\nsearch lan\nnameserver\t192.0.2.1 # the router\r\n" +
    "nameserver router.lan\n nameserver fe80::1%eth0\nnameserver 2001:db8::1;old";
  assert.deepEqual(nameserversIn(text), ["192.0.2.1", "fe80::1%eth0", "2001:db8::1"]);
});

for (const family of [4, 6]) {
  Deno.test(`the reply of an IPv${family} resolver is passed back as it came`, async () => {
    await using lab = await startWithResolvers(address("ext", family));
    // This has a compressed name, and a record of a type that no library knows.
    const record = Buffer.from("c00cff000001000000090003010203", "hex");
    const replyFor = (bytes) => {
      const reply = Buffer.concat([bytes, record]);
      reply.set([0x81, 0xa0, 0, 1, 0, 1], 2);
      return reply;
    };
    const transports = [];
    using _resolver = serveDns("ext", {
      family,
      state: (_, bytes, transport) => (transports.push(transport), replyFor(bytes)),
    });
    for (const tcp of [false, true]) {
      for (const [name, type] of [["ExAmple.com", "TXT"], ["9.2.0.192.in-addr.arpa", "PTR"]]) {
        using client = new DnsClient({ tcp });
        const query = queryFor(name, type);
        await until(() => client.exchange(query), replyFor(query));
        assert.equal(transports.at(-1), tcp ? "tcp" : "udp");
      }
    }
    assert.equal(await lab.agent.metric('edgeproxy_dns_answers_total{kind="forwarded"'), 4);
  });
}

Deno.test("the cluster's names never leave the node, and an ExternalName is followed out", async () => {
  await using _lab = await startWithResolvers(address("ext"));
  using resolver = serveDns("ext");
  for (const name of [`no.${ZONE}`, `web.${ZONE}.lan`, "x.cluster.local"]) {
    assert.equal(await dig(name), "NXDOMAIN");
  }
  const chain = async () => (await askDns(`bank.${ZONE}`)).answers.map(({ data }) => data);
  await until(chain, ["bank.example", MARK]);
  assert.deepEqual(new Set(resolver.asked), new Set(["bank.example"]));
  resolver.state = "silent";
  assert.deepEqual(await chain(), ["bank.example"]);
});

Deno.test("a silent resolver is passed over, and with none the answer is SERVFAIL", async () => {
  await using _lab = await startWithResolvers(address("b1"), address("ext"));
  using first = serveDns("b1", { state: "silent" });
  using second = serveDns("ext");
  for (const name of ["a.example", "b.example"]) {
    await until(() => dig(name), MARK);
  }
  assert.equal(first.asked[0], "a.example");

  // A router that has lost its uplink still knows the LAN's names.
  second.state = (query) => {
    const [{ name, type }] = query.questions;
    return name === "printer.lan" && replyTo(query, 0, [{ name, type, data: MARK }]);
  };
  for (const tcp of [false, true]) {
    assert.equal(await dig("c.example", "A", { tcp }), "SERVFAIL");
  }
  await until(() => dig("printer.lan"), MARK);
});

Deno.test("a reply with another ID or question is not taken", async () => {
  await using _lab = await startWithResolvers(address("ext"));
  using resolver = serveDns("ext");
  const forgeries = [
    (query) => ({ ...query, id: query.id ^ 1 }),
    (query) => ({ ...query, questions: [{ name: "b.example", type: "A" }] }),
  ];
  for (const forge of forgeries) {
    resolver.state = (query) =>
      replyTo(forge(query), 0, [{ name: "a.example", type: "A", data: MARK }]);
    assert.equal(await dig("a.example"), "SERVFAIL");
  }
});

Deno.test("a query does not loop, by the node's own setting or through its resolver", async () => {
  await using lab = await startWithResolvers(dnsIp(), "127.0.0.53");
  using resolver = serveDns("node-a", {
    at: "127.0.0.53",
    async state(_, bytes) {
      using client = new DnsClient({ from: "node-a" });
      return await client.exchange(bytes);
    },
  });
  assert.equal(await dig("example.com"), "SERVFAIL");
  const failures = () => lab.agent.metric('edgeproxy_dns_answers_total{kind="servfail"');
  await until(async () => await failures() >= 2);
  await sleep(1000);
  // A query that comes back only after the agent has given up on it goes round once more.
  assert.ok([1, 2].includes(resolver.asked.length), `${resolver.asked.length} queries`);
});

Deno.test("clients that ask one question together each get their own reply", async () => {
  await using _lab = await startWithResolvers(address("ext"));
  using _resolver = serveDns("ext", {
    state: (query) =>
      sleep(50).then(() => replyTo(query, 0, [{ ...query.questions[0], data: MARK }])),
  });
  const answers = () => Promise.all(Array.from({ length: 30 }, () => dig("a.example")));
  await until(answers, Array(30).fill(MARK));
});

Deno.test("the forwards in flight are capped, and Services' names do not wait for them", async () => {
  await using lab = await startWithResolvers(address("ext"));
  using _resolver = serveDns("ext", { state: "silent" });
  const open = async () => Number(await lab.sh("node-a", "ss -Hua src 0.0.0.0 | wc -l"));
  using client = new DnsClient();
  let most = 0;
  for (let i = 0; i < 1000; i++) {
    client.connect?.();
    client.socket.sendNow(queryFor(`n${i}.example`));
    if (i % 50) continue;
    await answeredBy("agent");
    most = Math.max(most, await open());
  }
  assert.ok(most > 40 && most <= 256, `${most} sockets`);
  await until(open, 0);
});
