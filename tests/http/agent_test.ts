import assert from "node:assert/strict";
import { FAMILIES, node, service, sleep, startLab, until } from "../lab/mod.ts";

const LOOPBACKS = ["127.0.0.1", "::1"];
const LOCALHOST = { nodePortAddresses: ["primary", "localhost"] };

Deno.test("localhost NodePorts follow the Service and the configuration", async () => {
  const registry = (...endpoints) => service("registry", { endpoints, nodePort: 30500 });
  await using lab = await startLab(registry("a1", "b1"), { config: LOCALHOST });
  const at = { port: 30500 };
  const bothReach = async (hosts) => {
    for (const ip of LOOPBACKS) await until(() => lab.reached("node-a", ip, at), hosts);
  };
  await bothReach(["a1", "b1"]);
  assert.deepEqual(await lab.reached("ext", "node-a", at), ["a1", "b1"]);
  assert.doesNotMatch(await lab.sh("node-a", "sysctl -a -r route_localnet"), /= 1/);

  using open = lab.open("node-a", "127.0.0.1", at);
  const first = await open.who();
  await lab.apply(registry("b2"));
  await bothReach(["b2"]);
  await lab.apply(registry());
  await bothReach(["refused"]);
  await lab.apply(registry("a2"));
  await bothReach(["a2"]);

  lab.agent.writeConfig({ nodePortAddresses: ["primary"] });
  await bothReach(["refused"]);
  assert.equal(await open.who(), first);
});

Deno.test("iptables mode keeps localhost NodePorts, which alone stop with the agent", async () => {
  const objects = service("registry", { endpoints: ["b1"], nodePort: 30500 });
  await using lab = await startLab(objects, { config: { mode: "iptables" } });
  assert.equal(await lab.connect("node-a", "127.0.0.1", { port: 30500 }), "b1");
  await lab.agent.stop();
  assert.equal(await lab.connect("node-a", "127.0.0.1", { port: 30500 }), "refused");
  assert.equal(await lab.connect("node-a", "node-a", { port: 30500 }), "b1");
});

Deno.test("other hosts see the node's health, and only the node sees its metrics", async () => {
  const web = (...endpoints) =>
    service("web", {
      endpoints,
      nodePort: 30080,
      ingress: ["192.0.2.1"],
      externalTrafficPolicy: "Local",
      healthCheckNodePort: 32000,
    });
  await using lab = await startLab(web("a1", "a2", "b1"));
  const fromOutside = (port, path, family) => lab.get("ext", "node-a", port, path, { family });
  const healthCheck = async (family) => {
    const { status, headers } = await fromOutside(32000, "/healthz", family);
    return [status, headers.get("X-Load-Balancing-Endpoint-Weight")];
  };
  for (const family of FAMILIES) {
    assert.equal((await fromOutside(10256, "/healthz", family)).status, 200);
    assert.equal((await fromOutside(10249, "/metrics", family)).status, 0);
    assert.deepEqual(await healthCheck(family), [200, "2"]);
  }

  await lab.settle(
    web("b1"),
    node("node-a", {
      taints: [{ key: "ToBeDeletedByClusterAutoscaler", effect: "NoSchedule" }],
    }),
  );
  await until(healthCheck, [503, "0"]);
  assert.deepEqual([await lab.agent.health(), await lab.agent.health("/livez")], [503, 200]);
  const sync = "kubeproxy_sync_proxy_rules";
  assert.ok(await lab.agent.metric(`${sync}_duration_seconds_count{ip_family="IPv4"`) >= 2);
  assert.ok(await lab.agent.metric(`${sync}_no_local_endpoints_total`) > 0);
  assert.equal(await lab.agent.metric("edgeproxy_source_connected"), 1);
  const configz = JSON.parse((await lab.get("node-a", "127.0.0.1", 10249, "/configz")).body);
  assert.equal(configz["kubeproxy.config.k8s.io"].kind, "KubeProxyConfiguration");

  await lab.remove("web");
  await until(healthCheck, [0, null]);
});

Deno.test("of many reloads, some during the start, the last is what serves and /configz shows", async () => {
  await using lab = await startLab([], { start: false });
  const folderWith = (host) => {
    const folder = Deno.makeTempDirSync({ dir: lab.directory });
    const list = { apiVersion: "v1", kind: "List", items: service("web", { endpoints: [host] }) };
    Deno.writeTextFileSync(`${folder}/web.json`, JSON.stringify(list));
    return folder;
  };
  const use = (host) => ({ edgeproxy: { manifests: folderWith(host) } });
  await lab.agent.start({
    args: ["--config", lab.agent.configFile, "--hostname-override=node-a"],
    config: use("a1"),
    wait: false,
  });
  await until(() => lab.agent.health("/livez"), Boolean, { everyMs: 1 });
  for (const host of ["a2", "b1", "a1", "a2", "b1", "b2"]) {
    lab.agent.writeConfig({ ...use(host), nftables: { masqueradeAll: true } });
    lab.agent.signal("SIGHUP");
    await sleep(15);
  }
  await until(() => lab.reached("a3", "web"), ["b2"]);
  const { body } = await lab.get("node-a", "127.0.0.1", 10249, "/configz");
  assert.equal(JSON.parse(body)["kubeproxy.config.k8s.io"].nftables.masqueradeAll, true);
  await lab.agent.stop();
  assert.match(Deno.readTextFileSync(`${lab.agent.stateDirectory}/state`), /10\.244\.2\.12/);
});
