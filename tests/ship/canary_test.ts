/** Runs the commands of migration.md's "One node first" beside kubeadm's real kube-proxy. */
import assert from "node:assert/strict";
import { dirname } from "node:path";
import { kubeBinary, must, service, until } from "../lab/mod.ts";
import { artifacts } from "./artifacts.ts";
import { startCluster } from "./cluster.ts";
import { KUBE_PROXY_IMAGE } from "./image.ts";
import { ctr } from "./kubelet.ts";
import { overlay } from "./kustomize.ts";
import { configuration, PATIENTLY } from "./machine.ts";

const { dist, release } = artifacts();
const web = (...endpoints) => service("web", { endpoints });
const { api, lab, kubeconfig, kubectl, test, pods, rolledOut, applyKubeadmAddon } =
  await startCluster([web("b1")]);

const site = await overlay({
  components: ["canary"],
  data: { "api-servers": api.url, "config.yaml": configuration({ mode: "iptables" }) },
});
const [section] = Deno.readTextFileSync(`${release}/docs/reference/migration.md`)
  .match(/^## One node first[^]*?^## /m);
const [start, removeKubeProxysRules, goBack, removeOurRules] = Array.from(
  section.matchAll(/^```sh\n([^]*?)^```/gm),
  ([, script]) => () =>
    must(["sh", "-ec", script], {
      cwd: site,
      env: {
        ...{ KUBECONFIG: kubeconfig, HOME: site, NODE: "node-a" },
        PATH: `${dirname(kubeBinary("kubectl"))}:${Deno.env.get("PATH")}`,
      },
    }),
);

async function proxiesOn(node) {
  return (await pods()).filter(({ spec }) => spec.nodeName === node)
    .flatMap(({ metadata }) => metadata.ownerReferences?.[0].name ?? []);
}

const reaches = (who) => until(() => lab.connect("a1", "web"), who, PATIENTLY);
const underTraffic = (action) => lab.unbroken("a1", "web", action, { timeoutMs: 5000 });
const kubeProxyRules = () => lab.sh("node-a", "iptables-legacy-save");

test("kube-proxy runs on both nodes", async () => {
  await ctr("images", "import", `${dist}/kube-proxy.tar`);
  await applyKubeadmAddon(KUBE_PROXY_IMAGE);
  await reaches("b1");
  // node-b has no kubelet, like a node that is offline.
  await kubectl("label", "node", "node-b", "kubernetes.io/os=linux");
  const allocatable = '{"status": {"allocatable": {"pods": "10"}}}';
  await kubectl("patch", "node", "node-b", "--subresource=status", "-p", allocatable);
  await until(() => proxiesOn("node-b"), ["kube-proxy"], PATIENTLY);
});

test("the label moves one node to edgeproxy, and no connection fails", async () => {
  await underTraffic(async () => {
    await start();
    await until(() => proxiesOn("node-a"), ["edgeproxy"], PATIENTLY);
    await rolledOut("edgeproxy");
    await removeKubeProxysRules();
    await until(kubeProxyRules, (rules) => !rules.includes("KUBE-SERVICES"), PATIENTLY);
    await lab.apply(web("b2"));
    await reaches("b2");
  });
  assert.deepEqual(await proxiesOn("node-b"), ["kube-proxy"]);
});

test("taking it off brings kube-proxy back, and no connection fails", async () => {
  const hasSynced = async () => {
    const { status } = JSON.parse((await lab.get("node-b", "node-a", 10256, "/healthz")).body);
    const isRecent = (family) => Date.parse(status[family].lastUpdated) > Date.now() - 86_400_000;
    return ["IPv4", "IPv6"].every(isRecent);
  };
  await underTraffic(async () => {
    await goBack();
    await until(() => proxiesOn("node-a"), ["kube-proxy"], PATIENTLY);
    await until(hasSynced, true, PATIENTLY);
    await removeOurRules();
    await until(() => lab.sh("node-a", "nft list tables"), "", PATIENTLY);
    await lab.apply(web("b1"));
    await reaches("b1");
  });
  await until(() => must(["find", "/var/lib", "-path", "*/edgeproxy/state"]), "", PATIENTLY);
});
