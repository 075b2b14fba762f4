/** When both edgeproxy and kube-proxy have rules in the kernel, the one that is running wins. */
import assert from "node:assert/strict";
import {
  address,
  FAMILIES,
  kernelRules,
  loadedRules,
  service,
  sharedApiServer,
  sleep,
  startLab,
  until,
} from "../lab/mod.ts";
import { KUBE_PROXY_MODES, kubeProxyIn } from "./kube_proxy.ts";

const NODE_PORT = 30080;
const PATHS = FAMILIES.flatMap((family) => [
  ["a3", "web", { family }],
  ["node-a", "web", { family }],
  ["ext", "node-a", { family, port: NODE_PORT }],
]);
const web = (...endpoints) => service("web", { endpoints, nodePort: NODE_PORT });
const addressesOf = (host) => FAMILIES.map((family) => address(host, family));
const leaseIn = (lab) => lab.sh("node-a", "nft list set ip edgeproxy agent-lease");

async function expectOnAll(lab, paths, who) {
  for (const [from, target, options] of paths) {
    assert.equal(await lab.connect(from, target, options), who, JSON.stringify([from, options]));
  }
}

const inBoth = (name) => FAMILIES.map((family) => ["a3", name, { family }]);

/**
 * This uses UDP because kube-proxy's ICMPv6 error does not end a TCP connect at once. Only nftables
 * mode is traced, since legacy rules cannot be.
 */
async function expectRejected(lab, { mode }, name) {
  for (const family of FAMILIES) {
    const options = { family, protocol: "udp" };
    await until(() => lab.connect("a3", name, options), "refused", { withinMs: 10_000 });
    if (mode !== "nftables") continue;
    assert.equal(await lab.fate("a3", name, { family }), "refused by table kube-proxy");
  }
  assert.equal(await lab.connect("a3", name), "refused");
}

for (const kind of KUBE_PROXY_MODES) {
  const config = { mode: kind.mode };

  Deno.test(`after a stop, kube-proxy (${kind.name}) decides every connection`, async () => {
    const others = (...endpoints) => service("other", { endpoints, nodePort: NODE_PORT + 1 });
    await using lab = await startLab(
      [web("a1"), others("a1"), service("empty", { endpoints: [] })],
      { api: await sharedApiServer(), config },
    );
    await using kubeProxy = await kubeProxyIn(lab, kind);
    await lab.agent.stop();
    await expectOnAll(lab, PATHS, "a1");

    await lab.apply(web("a2"), others(), service("empty", { endpoints: ["b1"] }));
    await lab.apply(service("new", { endpoints: ["b2"] }));
    await kubeProxy.start();
    await kubeProxy.has(...addressesOf("a2"), ...addressesOf("b2"));
    await expectOnAll(lab, PATHS, "a2");
    await expectOnAll(lab, inBoth("empty"), "b1");
    await expectOnAll(lab, inBoth("new"), "b2");
    // kube-proxy does not translate these, and edgeproxy's rules still list a1 for them.
    await expectRejected(lab, kind, "other");
    await expectOnAll(lab, [["ext", "node-a", { port: NODE_PORT + 1 }]], "refused");
    if (kind.mode === "iptables") {
      await expectOnAll(lab, [["node-a", "127.0.0.1", { port: NODE_PORT }]], "a2");
    }

    const explained = await lab.agent.run(["explain", "web", "--connect", ...lab.agent.args]);
    assert.match(explained.output.replace(/\s+/g, " "), /kube-proxy's too/);
    assert.equal((await lab.agent.run(["cleanup", "--kube-proxy"])).code, 1);

    await kubeProxy.stop();
    await lab.apply(web("b1"), service("newest", { endpoints: ["a1"] }));
    await lab.agent.start({ config });
    await lab.settle();
    await expectOnAll(lab, PATHS, "b1");
    await lab.agent.run(["cleanup", "--kube-proxy"]);
    await lab.agent.stop();
    await expectOnAll(lab, PATHS, "b1");
  });

  Deno.test(`kube-proxy's leftovers (${kind.name}) lose to the agent, but only while it runs`, async () => {
    await using lab = await startLab([web("a1")], { api: await sharedApiServer(), start: false });
    await using kubeProxy = await kubeProxyIn(lab, kind);
    await kubeProxy.start();
    await kubeProxy.has(...addressesOf("a1"));
    await kubeProxy.stop();
    await lab.apply(web("a2"), service("new", { endpoints: ["b2"] }));
    await lab.agent.start({ config });
    await expectOnAll(lab, PATHS, "a2");

    // From here on, a connection that the leftovers take is refused.
    lab.stopEchoes("a1");
    await lab.unbrokenOnAll(PATHS, async () => {
      await lab.agent.stop();
      assert.match(await leaseIn(lab), /timeout 3s/);
    });
    await lab.agent.start({ config });
    await lab.unbrokenOnAll(PATHS, () => lab.agent.start({ config }));
    lab.startEchoes("a1");

    await lab.agent.stop();
    await until(() => lab.connect("a3", "web"), "a1", { withinMs: 10_000 });
    await expectOnAll(lab, inBoth("new"), "b2");

    await lab.apply(web("b1"));
    await kubeProxy.start();
    await kubeProxy.has(...addressesOf("b1"));
    await expectOnAll(lab, PATHS, "b1");
    await lab.apply(web());
    await expectRejected(lab, kind, "web");
  });
}

for (const kind of KUBE_PROXY_MODES.filter(({ backEnd }) => backEnd === "nft")) {
  Deno.test(`a kube-proxy (${kind.name}) that runs beside the agent wins as soon as the agent stops`, async () => {
    await using lab = await startLab([web("a1")], { api: await sharedApiServer() });
    await using kubeProxy = await kubeProxyIn(lab, kind);
    await kubeProxy.start();
    await kubeProxy.has(...addressesOf("a1"));
    await until(() => lab.agent.metric('edgeproxy_concerns{reason="KubeProxyLeftovers"'), 1, {
      withinMs: 20_000,
    });
    await lab.agent.stop();
    assert.doesNotMatch(await leaseIn(lab), /elements/);
  });

  Deno.test(`only a kube-proxy (${kind.name}) that has missed a change has its chain emptied`, async () => {
    const config = { mode: kind.mode, [kind.mode]: { syncPeriod: "2s" } };
    await using lab = await startLab([web("a1")], { api: await sharedApiServer(), config });
    await using kubeProxy = await kubeProxyIn(lab, kind);
    await kubeProxy.start();
    await kubeProxy.has(...addressesOf("a1"));
    await until(() => lab.agent.metric('edgeproxy_concerns{reason="KubeProxyLeftovers"'), 1);
    await lab.settle(web("b2"));
    await sleep(5000);
    assert.doesNotMatch(lab.agent.log(), /is emptied/);

    await kubeProxy.stop();
    await sleep(4500);
    await lab.settle(web("a2"));
    await until(() => lab.agent.log().match(/is emptied/g)?.length, FAMILIES.length);
    await lab.agent.stop();
    await until(() => leaseIn(lab), (set) => !set.includes("elements"));
    await expectOnAll(lab, PATHS, "a2");

    await lab.apply(web("b1"));
    await kubeProxy.start();
    await kubeProxy.has(...addressesOf("b1"));
    await expectOnAll(lab, PATHS, "b1");
  });
}

Deno.test("the lease is renewed while the agent runs, and ends within a minute of a kill", async () => {
  await using lab = await startLab([web("a1")], { api: await sharedApiServer() });
  await using kubeProxy = await kubeProxyIn(lab, KUBE_PROXY_MODES[0]);
  await lab.peer.start();
  await lab.agent.stop("SIGKILL");
  const killed = performance.now();
  await lab.apply(web("a2"));
  await kubeProxy.start();
  await kubeProxy.has(...addressesOf("a2"));

  await sleep(60_000 - (performance.now() - killed));
  await expectOnAll(lab, PATHS, "a2");
  assert.match(await lab.sh("node-b", "nft list set ip6 edgeproxy agent-lease"), /timeout 59s/);
});

Deno.test("with no kube-proxy, a stopped agent's rules still serve a flood, refuse and drop", async () => {
  await using lab = await startLab([web("a1"), service("empty", { endpoints: [] })]);
  await lab.unbrokenOnAll(PATHS, async () => {
    await lab.agent.stop();
    // This is more connections than the set `yielded-flows` has space for.
    assert.deepEqual(await lab.tally("a3", "web", { count: 1500 }), { a1: 1500 });
    assert.equal(await lab.connect("a3", "web", { protocol: "udp" }), "a1");
    assert.equal(await lab.fate("a3", "empty"), "refused");
    assert.equal(await lab.fate("a3", "web", { port: 81 }), "refused");
    assert.equal(await lab.fate("a3", "10.99.255.1"), "dropped");
    await lab.agent.start();
  });
});

Deno.test("a lease that another program removes is taken again", async () => {
  await using lab = await startLab([web("a1")]);
  for (const damage of ["flush set ip edgeproxy agent-lease", "flush ruleset"]) {
    await lab.sh("node-a", `nft ${damage}`);
    await until(() => leaseIn(lab).catch(() => ""), /timeout 59s/);
  }
  assert.equal((await lab.agent.run(["diff"])).code, 0);
  assert.deepEqual(
    await loadedRules(await lab.sh("node-a", "nft list ruleset"), ""),
    await kernelRules(),
  );
});
