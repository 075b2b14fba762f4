import assert from "node:assert/strict";
import { DOCKER } from "../diagnose/firewalls.ts";
import { kubeBinary, service, sharedApiServer, startLab, until } from "../lab/mod.ts";
import { mustRun } from "../setup/stand_in.ts";
import { KUBE_PROXY_MODES, listKubeProxyRules, pathWith } from "./kube_proxy.ts";

const NODE_PORT = 30080;
const PATHS = [
  ["a2", "web", { family: 4 }],
  ["a2", "web", { family: 6 }],
  ["node-a", "web", { family: 4 }],
  ["ext", "node-a", { family: 4, port: NODE_PORT }],
];

for (const { name, mode, backEnd } of KUBE_PROXY_MODES) {
  Deno.test(`no connection fails on the way from kube-proxy (${name}) and back`, async () => {
    const web = (...endpoints) => service("web", { endpoints, nodePort: NODE_PORT });
    await using lab = await startLab([web("a1", "b1")], {
      api: await sharedApiServer(),
      start: false,
    });
    const env = { PATH: await pathWith(lab, backEnd) };
    const kubeProxyRules = () => listKubeProxyRules(lab, mode, env);
    const startKubeProxy = async () => {
      await lab.agent.start({ command: [kubeBinary("kube-proxy")], config: { mode }, env });
      await until(kubeProxyRules, /10\.244\.2\.1\d[^]*fd00:244:0:2::1\d/, { withinMs: 60_000 });
    };
    const cleanUp = (...flags) => mustRun(lab, ["cleanup", ...flags]);

    async function thereAndBack() {
      await lab.agent.stop();
      await lab.agent.start({ config: { mode } });
      await until(() => lab.agent.log(), new RegExp(`WARNING kube-proxy's rules .*\\(${name}\\)`));

      // The stale rules still lead to a1 and b1.
      await lab.settle(web("a3", "b2"));
      for (const [from, target, options] of PATHS) {
        await until(() => lab.reached(from, target, options), ["a3", "b2"]);
      }

      await cleanUp("--kube-proxy");
      const chains = [...new Set((await kubeProxyRules()).match(/KUBE-[\w-]+|kube-proxy/g))];
      assert.deepEqual(chains, mode === "nftables" ? [] : ["KUBE-FIREWALL"]);
      assert.deepEqual(await lab.reached("a2", "web"), ["a3", "b2"]);

      await lab.agent.stop();
      await startKubeProxy();
      await cleanUp();
      assert.doesNotMatch(await lab.sh("node-a", "nft list tables"), /edgeproxy/);
      assert.deepEqual(await lab.reached("a2", "web"), ["a3", "b2"]);
    }

    await startKubeProxy();
    await lab.unbrokenOnAll(PATHS, thereAndBack, { everyMs: 10 });
  });
}

for (const { mode, backEnd } of KUBE_PROXY_MODES) {
  Deno.test(`cleanup warns of a firewall that kube-proxy (${mode}, ${backEnd}) may have opened`, async () => {
    const local = {
      ingress: ["192.0.2.10"],
      externalTrafficPolicy: "Local",
      healthCheckNodePort: 30099,
    };
    await using lab = await startLab([
      service("web", { endpoints: ["a1"], nodePort: NODE_PORT }),
      service("shop", { endpoints: ["a1"], ...local }),
    ], { api: await sharedApiServer(), start: false });
    const env = { PATH: await pathWith(lab, backEnd) };
    const firewall = `${DOCKER}; iptables -P INPUT DROP; iptables -A INPUT -i lo -j ACCEPT
      iptables -A INPUT -m conntrack --ctstate ESTABLISHED -j ACCEPT`;
    const works = async () => [
      await lab.connect("ext", "node-a", { port: NODE_PORT, timeoutMs: 500 }) === "a1",
      (await lab.get("ext", "node-a", 30099, "/healthz", { timeoutMs: 500 })).status === 200,
    ];
    const opened = mode === "iptables";

    await lab.sh("node-a", firewall, { env });
    await lab.agent.start({ command: [kubeBinary("kube-proxy")], config: { mode }, env });
    await until(() => lab.connect("node-a", "web", { timeoutMs: 200 }), "a1", { withinMs: 60_000 });
    await until(works, [opened, opened]);
    await lab.agent.stop();
    await lab.agent.start({ config: { mode } });

    let output;
    for (const flags of [["--dry-run"], []]) {
      const result = await lab.agent.run(["cleanup", "--kube-proxy", ...flags]);
      output = result.output;
      assert.equal(result.code, 0, output);
      assert.match(
        output,
        /warning .*FORWARD chain \(filter\) drops forwarded[^]*warning .*INPUT.* 30099/,
      );
      assert.equal(
        /KUBE-FORWARD .* next reboot[^]*KUBE-NODEPORTS .* next reboot/.test(output),
        opened,
      );
    }
    await until(works, [opened, opened]);
    await until(() => lab.agent.metric('edgeproxy_concerns{reason="ForwardDropped"'), 1);
    assert.match((await lab.agent.run(["doctor"])).output, /warning .*FORWARD chain/);

    await lab.reboot();
    await lab.sh("node-a", `iptables -F; iptables -X; ${firewall}`, { env });
    await lab.agent.start({ config: { mode } });
    assert.deepEqual(await works(), [false, false]);
    await lab.sh("node-a", output.match(/^ +iptables.*$/gm).join("\n"));
    await until(works, [true, true]);
    assert.doesNotMatch((await lab.agent.run(["cleanup", "--kube-proxy"])).output, /warning/);
  });
}
