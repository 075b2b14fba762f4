import assert from "node:assert/strict";
import { makeCa } from "../../kube/harness.ts";
import {
  address,
  clusterIp,
  node,
  service,
  sharedApiServer,
  slice,
  startLab,
  until,
} from "../../lab/mod.ts";

const api = await sharedApiServer();
const NODE_PORT = 30080;
const reaches = (lab, who, from, target, options) =>
  until(() => lab.connect(from, target, { timeoutMs: 200, ...options }), who, { withinMs: 40_000 });
const blockUplink = (family, port) =>
  `nft 'add table ${family} uplink
        add chain ${family} uplink in { type filter hook input priority 0; }
        add rule ${family} uplink in tcp sport ${port} reject with tcp reset
        add chain ${family} uplink out { type filter hook output priority 0; }
        add rule ${family} uplink out tcp dport ${port} tcp flags & rst == 0 reject with tcp reset'`;

Deno.test("in a pod, the agent authenticates with its service account's token", async () => {
  await api.call("POST", "/api/v1/namespaces/kube-system/serviceaccounts", {
    metadata: { name: "edgeproxy" },
  });
  await api.call("POST", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", {
    metadata: { name: "edgeproxy" },
    roleRef: { kind: "ClusterRole", name: "system:node-proxier" },
    subjects: [{ kind: "ServiceAccount", name: "edgeproxy", namespace: "kube-system" }],
  });
  const tokens = "/api/v1/namespaces/kube-system/serviceaccounts/edgeproxy/token";
  const { status } = await api.call("POST", tokens, { spec: {} });

  await using lab = await startLab(service("web", { endpoints: ["a1"] }), { api, start: false });
  const mount = `d=/var/run/secrets/kubernetes.io/serviceaccount; mkdir -p $d; mount -t tmpfs pod $d
    printf %s "$CA" > $d/ca.crt; printf %s "$TOKEN" > $d/token; exec "$@"`;
  await lab.agent.start({
    args: ["--hostname-override=node-a"],
    wrapper: ["unshare", "--mount", "sh", "-ec", mount, "pod"],
    env: {
      CA: Deno.readTextFileSync(api.caFile),
      TOKEN: status.token,
      KUBERNETES_SERVICE_HOST: new URL(api.url).hostname,
      KUBERNETES_SERVICE_PORT: String(api.port),
    },
  });
  assert.equal(await lab.connect("a3", "web"), "a1");
});

Deno.test("render prints the cluster's ruleset, and says why when it cannot", async () => {
  await using lab = await startLab(service("web", { endpoints: ["b1"] }), { api, start: false });
  const { code, stdout } = await lab.agent.run(["render", ...lab.agent.args]);
  assert.deepEqual([code, await lab.sh("node-a", "nft list tables")], [0, ""]);
  await lab.sh("node-a", "nft -j -f -", { stdin: stdout });
  assert.equal(await lab.connect("a3", "web"), "b1");

  const denied = api.writeKubeconfig("denied", { user: { token: api.tokens.nobody } });
  const failed = await lab.agent.run(["render", ...lab.agent.args, "--kubeconfig", denied]);
  assert.deepEqual([failed.code, failed.stdout], [1, ""]);
  assert.match(failed.stderr, /403[^]*system:node-proxier/);
});

Deno.test("the runtime's own CAs are not trusted beside the kubeconfig's", async () => {
  await using lab = await startLab([], { api, start: false });
  const cluster = { "certificate-authority": await makeCa(api.directory, "other") };
  const flags = ["--kubeconfig", api.writeKubeconfig("other", { cluster })];
  const environments = [
    { DENO_TLS_CA_STORE: "system", SSL_CERT_FILE: api.caFile },
    { DENO_CERT: api.caFile },
    { NODE_EXTRA_CA_CERTS: api.caFile },
  ];
  for (const env of environments) {
    const { code, stderr } = await lab.agent.run(["render", ...lab.agent.args, ...flags], { env });
    assert.equal(code, 1, Object.keys(env)[0]);
    assert.match(stderr, /certificate .* is not trusted/);
  }
});

Deno.test("a bad kubeconfig ends the agent with status 2 before any rule is made", async () => {
  await using lab = await startLab([], { api, start: false });
  const bad = api.writeKubeconfig("bad", { cluster: { server: "ftp://api" } });
  const { code, stderr } = await lab.agent.run([...lab.agent.args, "--kubeconfig", bad]);
  assert.deepEqual([code, await lab.sh("node-a", "nft list tables")], [2, ""]);
  assert.match(stderr, /bad: clusters\[lab\]\.cluster\.server/);
});

Deno.test("the Service that loses a contested address gets one Event", async () => {
  const claim = (name, pod) =>
    service(name, { endpoints: [pod], protocols: ["TCP"], externalIPs: ["192.0.2.7"] });
  await using lab = await startLab([claim("elder", "a1"), claim("younger", "a2")], { api });
  assert.equal(await lab.connect("ext", "192.0.2.7"), "a1");
  const events = async () =>
    (await api.events())
      .filter(({ reason }) => reason === "AddressConflict");
  await until(events, (all) => all.length > 0);
  await lab.settle(slice("younger", ["a2", "b1"]));

  const [{ regarding, note, reportingInstance }, ...others] = await events();
  const { metadata } = await api.call("GET", "/api/v1/namespaces/default/services/younger");
  assert.deepEqual([regarding.uid, reportingInstance, others], [metadata.uid, "node-a", []]);
  assert.match(note, /192\.0\.2\.7/);
});

Deno.test("a Node's new address and zone are followed in place", async () => {
  const hinted = (host) => ({ host, hints: { forZones: [{ name: host[0] }] } });
  const web = service("web", { endpoints: ["a1", "b1"].map(hinted), nodePort: NODE_PORT });
  await using lab = await startLab(web, { api });
  assert.deepEqual(await lab.reached("ext", "node-a", { port: NODE_PORT }), ["a1"]);

  await lab.sh("node-a", "ip address add 10.250.0.21/24 dev eth0");
  const metadata = { labels: { "topology.kubernetes.io/zone": "b" } };
  await lab.apply(node("node-a", { addresses: ["10.250.0.21", address("node-a", 6)], metadata }));
  await reaches(lab, "b1", "ext", "10.250.0.21", { port: NODE_PORT });
  await reaches(lab, "refused", "ext", "node-a", { port: NODE_PORT });
  assert.deepEqual(await lab.reached("a3", "web"), ["b1"]);
});

Deno.test("a Node that is missing, made, deleted and made with other pod CIDRs is followed", async () => {
  await using lab = await startLab(service("web", { endpoints: ["b1"] }), { api, start: false });
  await lab.remove(node("node-a"));
  await lab.agent.start({ config: { detectLocalMode: "NodeCIDR" } });
  assert.equal(await lab.connect("a3", "web"), "b1");
  await until(() => lab.agent.log(), /no Node named "node-a"/);

  const seenAs = (from, host) =>
    until(async () => (await lab.probe(from, "web")).source, address(host));
  await lab.unbroken("a3", "web", async () => {
    await lab.apply(node("node-a"));
    await seenAs("ext", "node-a");
    await seenAs("a3", "a3");
    await lab.remove(node("node-a"));
    await until(() => lab.agent.log().match(/no Node named/g).length, 2);
    assert.equal(
      (await lab.probe("ext", "web")).source,
      address("node-a"),
      "its ranges still apply",
    );
    await lab.apply(node("node-a", { podCIDRs: ["10.244.9.0/24"] }));
    await seenAs("a3", "node-a");
  });
});

Deno.test("the agent skips a dead address, and moves on when its server's address dies", async () => {
  const [dead, first] = ["10.250.0.99", "[fd00:250::1]"].map((ip) => `https://${ip}:${api.port}`);
  const flags = [`--api-servers=${dead},${first},${api.url}`];
  await using lab = await startLab(service("web", { endpoints: ["a1"] }), { api, flags });
  await lab.unbroken("a3", "web", async () => {
    await lab.sh("node-a", blockUplink("ip6", api.port));
    await lab.apply(slice("web", ["b1"]));
    await reaches(lab, "b1", "a3", "web");
  });
  await until(() => lab.agent.log(), new RegExp(`Following the API server.*${api.url}`));
});

Deno.test("a restart of the API server drops nothing, and only what was deleted goes", async () => {
  const objects = [
    service("web", { endpoints: ["a1", "a2", "b1", "b2"], sessionAffinity: "ClientIP" }),
    service("doomed", { endpoints: ["a2"] }),
  ];
  await using lab = await startLab(objects, { api });
  const sticky = await lab.connect("a3", "web");
  const connected = () => lab.agent.metric("edgeproxy_source_connected");
  const fullSyncs = () =>
    lab.agent.metric("kubeproxy_sync_full_proxy_rules_duration_seconds_count");
  const before = await fullSyncs();

  await lab.unbroken("a3", "web", async () => {
    // A server's watch history starts with the server, so the agent can learn this only by a list.
    await lab.sh("node-a", blockUplink("ip", api.port));
    await lab.remove("doomed");
    await api.restart();
    await until(connected, 0, { withinMs: 60_000 });
    assert.deepEqual([await lab.agent.health(), await lab.connect("a3", "doomed")], [200, "a2"]);
    assert.ok(await lab.agent.metric("edgeproxy_state_age_seconds") > 1);

    await lab.sh("node-a", "nft delete table ip uplink");
    await until(() => lab.fate("a3", clusterIp("doomed")), "dropped", { withinMs: 40_000 });
    await until(connected, 1);
  }, { everyMs: 50 });
  assert.deepEqual([await lab.reached("a3", "web"), await fullSyncs()], [[sticky], before]);
});

Deno.test("a reload changes the source in place, and one that names missing manifests is refused", async () => {
  await using lab = await startLab(service("web", { endpoints: ["a1"] }), { api });
  const file = `${lab.manifests}/web.json`;
  await lab.unbroken("a3", "web", async () => {
    lab.agent.writeConfig({ edgeproxy: { manifests: file } });
    await until(() => lab.agent.log(), /configuration is refused.*web\.json/);
    const items = service("web", { endpoints: ["b1"] });
    Deno.writeTextFileSync(file, JSON.stringify({ apiVersion: "v1", kind: "List", items }));
    lab.agent.signal("SIGHUP");
    await reaches(lab, "b1", "a3", "web");
  });
});
