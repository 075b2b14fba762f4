/** The fallback when the agent, the host or the settings are at fault. */
import assert from "node:assert/strict";
import { Redirector } from "../../mod/dns/redirector.ts";
import { loggedPackets } from "../../mod/linux/net/packet_log.ts";
import { Refusal } from "../../mod/linux/nftables/refusal.ts";
import { judgeSilence } from "../../rules/dns/mod.ts";
import { ask } from "../diagnose/helpers.ts";
import {
  address,
  clusterIp,
  inHost,
  service,
  sharedApiServer,
  sleep,
  startLab,
  until,
} from "../lab/mod.ts";
import {
  answeredBy,
  dig,
  DnsClient,
  dnsService,
  FALLBACK_PORT,
  headless,
  replyTo,
  serveDns,
  staysWith,
  ZONE,
} from "./harness.ts";
import { hasSaved } from "../site/shop.ts";

const api = await sharedApiServer();
const WEB = service("web", { endpoints: ["a1"] });
const concernsOf = async (lab) => (await ask(lab, { command: "status" })).concerns.join(" ");
const tablesOn = (lab) => lab.sh("node-a", "nft list tables");

for (const signal of ["SIGKILL", "SIGSTOP"]) {
  Deno.test(`after ${signal} the redirect expires, even for a socket that keeps asking`, async () => {
    await using lab = await startLab([WEB, dnsService(["b2"])], { api, start: false });
    using pod = serveDns("b2", { state: "failing" });
    await lab.agent.start();
    using client = new DnsClient({ timeoutMs: 200 });
    await answeredBy("agent", { client });
    lab.agent.signal(signal);
    pod.state = "well";
    await answeredBy("cluster", { client });
    await answeredBy("cluster", { tcp: true });
  });
}

Deno.test("a stop removes the table, and so do cleanup and a start that needs none", async () => {
  await using lab = await startLab([WEB, dnsService([])]);
  const ends = {
    stop: () => lab.agent.stop(),
    cleanup: () => lab.agent.stop("SIGKILL").then(() => lab.agent.run(["cleanup"])),
    start: () => lab.agent.start({ flags: ["--dns-fallback=false"] }),
  };
  for (const [name, end] of Object.entries(ends)) {
    await lab.agent.start();
    await answeredBy("agent");
    await end();
    await until(() => tablesOn(lab), (tables) => !tables.includes("edgeproxy-dns"), { what: name });
  }
  assert.equal(await dig(`web.${ZONE}`), "refused");
});

Deno.test("either form of the table comes back after another program has changed it", async () => {
  await using lab = await startLab([WEB, dnsService(["b2"])], { api, start: false });
  using pod = serveDns("b2");
  await lab.agent.start();
  const table = () => lab.sh("node-a", "nft list table ip edgeproxy-dns");
  for (
    const [state, who, rule] of [["well", "cluster", /log group/], ["failing", "agent", /drop/]]
  ) {
    pod.state = state;
    for (const damage of ["flush ruleset", "flush table ip edgeproxy-dns"]) {
      await answeredBy(who);
      await lab.sh("node-a", `nft ${damage}`);
      await until(table, rule);
    }
  }
  await answeredBy("agent");
});

Deno.test("a sweep of stale flows leaves the fallback's alone", async () => {
  await using lab = await startLab([service("web", { endpoints: ["a1", "a2"] }), dnsService([])]);
  await answeredBy("agent");
  using flow = await until(async () => {
    const flow = lab.open("a3", "web", { protocol: "udp" });
    return await flow.who() === "a2" ? flow : flow.close();
  });
  const ours = () =>
    lab.sh("node-a", `conntrack -L -p udp --reply-port-src ${FALLBACK_PORT} | wc -l`);
  const before = await ours();
  await lab.apply(WEB);
  await until(() => flow.who(), "a1");
  await sleep(500);
  assert.deepEqual([await ours(), Number(before) > 0], [before, true]);
});

Deno.test("the agent listens at another address when the LAN's goes", async () => {
  await using lab = await startLab([WEB, dnsService([])]);
  using client = new DnsClient({ timeoutMs: 200 });
  await answeredBy("agent", { client });
  await lab.sh("node-a", `ip address del ${address("node-a")}/24 dev eth0`);
  await answeredBy("agent", { client });
});

Deno.test("a port that is taken is a concern until it is free", async () => {
  await using lab = await startLab([WEB, dnsService([])], { start: false });
  const echo = lab.listen("node-a", address("node-a"), FALLBACK_PORT);
  await lab.agent.start();
  await until(() => concernsOf(lab), /Cannot listen on \S+:10287.* set --dns-fallback-port/);
  assert.equal(await lab.connect("ext", "node-a", { port: FALLBACK_PORT }), "node-a");
  echo.close();
  await answeredBy("agent");
  await until(() => concernsOf(lab), "");
});

Deno.test("with its nflog group taken, the agent probes on a timer", async () => {
  await using lab = await startLab([WEB, dnsService(["b2"])], { api, start: false });
  const stop = new AbortController();
  const taken = Array.fromAsync(inHost("node-a", () => loggedPackets(FALLBACK_PORT, stop.signal)));
  using pod = serveDns("b2");
  await lab.agent.start();
  await until(() => new Set(pod.queries.map(({ id }) => id)).size >= 2);
  pod.state = "failing";
  await answeredBy("agent");
  stop.abort();
  await taken;
});

/** A network policy under which the DNS pod takes queries from pods, and not from nodes. */
const blockProbes = (lab) =>
  lab.sh(
    "b2",
    `nft 'table ip guard { chain in { type filter hook input priority 0; ip saddr ${
      address("node-a")
    } udp dport 53 drop; }; }'`,
  );

for (const when of ["from the start", "later"]) {
  Deno.test(`a working DNS is left alone when a policy blocks the probes ${when}`, async () => {
    await using lab = await startLab([WEB, dnsService(["b2"])], { api, start: false });
    using pod = serveDns("b2");
    if (when === "later") {
      await lab.agent.start();
      await until(() => pod.asked.length);
    }
    await blockProbes(lab);
    if (when !== "later") await lab.agent.start();
    const concerns = () => staysWith("cluster", 500).then(() => concernsOf(lab));
    await until(concerns, /answer their clients but not this node/);
    assert.doesNotMatch(lab.agent.log(), /Taking over/);

    // No probe could show that the pod is back, so after a restart too the cluster is believed.
    await lab.apply(dnsService([]));
    await answeredBy("agent");
    await lab.agent.stop();
    await lab.sh("node-a", "conntrack -F");
    await lab.agent.start();
    await answeredBy("agent");
    await lab.apply(dnsService(["b2"]));
    await answeredBy("cluster");

    await lab.sh("b2", "nft delete table ip guard");
    await until(concerns, "");
    await until(() => Deno.readTextFileSync(`${lab.agent.stateDirectory}/dns-blocked`), "[]");
  });
}

Deno.test("a pod that has never answered anyone is taken over from", async () => {
  await using _lab = await startLab([WEB, dnsService(["b2"])], { api });
  await answeredBy("agent");
});

Deno.test("a pod that died just before the agent's start is not taken for a blocked one", async () => {
  await using lab = await startLab([WEB, dnsService(["b2"])], { api, start: false });
  using pod = serveDns("b2");
  await lab.agent.start();
  await lab.agent.stop();
  // Conntrack keeps these answered flows for 30 s.
  await staysWith("cluster", 500);
  pod.state = "silent";
  await lab.agent.start();
  await answeredBy("agent");
  assert.doesNotMatch(await concernsOf(lab), /answer their clients/);
});

Deno.test("old answers excuse a pod's silence only until three new queries go unanswered", () => {
  const facts = { usedToAnswer: false, wasBlocked: false, isOffline: false };
  const [old, lost] = [{ answered: true, isOld: true }, { answered: false, isOld: false }];
  assert.equal(judgeSilence([old], facts), "blocked");
  assert.equal(judgeSilence([old, lost, lost], facts), undefined);
  assert.equal(judgeSilence([old, lost, lost, lost], facts), "fails");
  assert.equal(judgeSilence([lost, lost, lost, { ...old, isOld: false }], facts), "blocked");
  assert.equal(judgeSilence([old], { ...facts, usedToAnswer: true }), "fails");
});

Deno.test("the fallback needs NET_ADMIN alone", async () => {
  const wrapper = ["setpriv", "--bounding-set=-all,+net_admin", "--inh-caps=-all"];
  await using lab = await startLab([WEB, dnsService([])], { wrapper });
  await answeredBy("agent");
  assert.doesNotMatch(lab.agent.log(), /on a timer/);
});

Deno.test("a kernel that would refuse the redirect is named before it is needed", async () => {
  const dataplane = { apply: async () => {}, check: () => new Refusal(95) };
  const redirector = new Redirector("10.96.0.10", FALLBACK_PORT, { dataplane });
  redirector.start(true);
  await until(() => redirector.error, /refuses the redirect.* CONFIG_NF_CONNTRACK_ZONES/);
  await redirector.close();
});

const OTHER_DOMAINS = {
  "its upstream knows no such name": (query) => replyTo(query, 3),
  "its upstream is away": (query) => replyTo(query, 2),
  "it is still waiting for its upstream": () => undefined,
};

for (const [when, forwarded] of Object.entries(OTHER_DOMAINS)) {
  Deno.test(`a working DNS of another domain is left alone when ${when}`, async () => {
    await using lab = await startLab([WEB, dnsService(["b2"])], { api, start: false });
    const records = { PTR: "kube-dns.kube-system.svc.shop.example", A: "192.0.2.1" };
    using pod = serveDns("b2", {
      state(query) {
        const [{ name, type }] = query.questions;
        if (name.endsWith("cluster.local")) return forwarded(query);
        return replyTo(query, 0x400, [{ name, type, data: records[type] }]);
      },
    });
    await lab.agent.start();
    await until(() => concernsOf(lab), /does not serve cluster.local.* Set --cluster-domain/);
    assert.equal(await dig("web.default.svc.shop.example"), records.A);
    assert.doesNotMatch(lab.agent.log(), /Taking over/);

    pod.state = "failing";
    await lab.agent.start({ flags: ["--cluster-domain=Shop.Example."] });
    await until(() => dig("web.default.svc.shop.example"), clusterIp("web"));
  });
}

Deno.test("a setting names another Service, and takes effect on a reload", async () => {
  const own = dnsService([], { name: "own-dns", metadata: {} });
  await using lab = await startLab([WEB, own, dnsService([])]);
  const to = clusterIp("own-dns");
  await answeredBy("agent");
  assert.equal(await dig(`web.${ZONE}`, "A", { to }), "refused");
  lab.agent.writeConfig({ edgeproxy: { dnsService: "default/own-dns" } });
  await answeredBy("agent", { to });
  assert.equal(await dig(`web.${ZONE}`), "refused");
  await staysWith("agent", 300, { to });
  lab.agent.writeConfig({ edgeproxy: { dnsService: "default/typo" } });
  await until(() => concernsOf(lab), /no Service default\/typo .* Correct --dns-service/);
});

Deno.test("with the fallback off, the slices of headless Services stay off the uplink", async () => {
  const objects = [WEB, headless("db", ["a2"]), dnsService([])];
  await using lab = await startLab(objects, { api, flags: ["--dns-fallback=false"] });
  await hasSaved(lab.agent, (text) => text.includes("web-v4") && !text.includes("db-v4"));
  assert.doesNotMatch(await tablesOn(lab), /edgeproxy-dns/);
});

Deno.test("a name that --service-selector hides does not exist", async () => {
  const hidden = service("hidden", { metadata: { labels: { shop: "2" } } });
  await using _lab = await startLab([WEB, hidden, dnsService([])], {
    api,
    flags: ["--service-selector=shop!=2"],
  });
  await answeredBy("agent");
  assert.equal(await dig(`hidden.${ZONE}`), "NXDOMAIN");
});
