/** Runs the image under a real kubelet. Each test continues from the previous one. */
import assert from "node:assert/strict";
import { load } from "js-yaml";
import { STATE_FILE } from "../../mod/state/files.ts";
import { address, must, service, until } from "../lab/mod.ts";
import { writeAtomically } from "../lab/shell.ts";
import { anotherBoot } from "../state/reboot.ts";
import { activeNodes, balancer, VIP, waitForActive } from "../vip/lan.ts";
import { startApp } from "./app.ts";
import { artifacts, IMAGE } from "./artifacts.ts";
import { startCluster } from "./cluster.ts";
import { ctr } from "./kubelet.ts";
import { overlay, rendered } from "./kustomize.ts";
import { configuration, ONLY_NET_ADMIN, PATIENTLY, statusField } from "./machine.ts";
import { rootPath } from "./root_filesystems.ts";
import { APPS, eachReachesItsOwn, startPeer, withNoWrongAnswer } from "./shop.ts";

const { release } = artifacts();
const { api, lab, kubelet, kubectl, test, pods, rolledOut, applyKubeadmAddon } = await startCluster(
  [service("web", { endpoints: ["b1"] })],
  // containerd's namespaces are then not under /run, so the manifests must mount both folders.
  { hasOwnVarRun: true },
);

const serves = (name = "web") => until(() => lab.connect("a1", name), "b1", PATIENTLY);
const inAgent = (...argv) => kubectl("exec", "ds/edgeproxy", "-c", "edgeproxy", "--", ...argv);
const tables = () => lab.sh("node-a", "nft list tables");

async function removeDaemonSet(...which) {
  await kubectl("delete", ...which);
  await until(pods, [], PATIENTLY);
}

const CONFIG = configuration();
const site = await overlay({ data: { "api-servers": api.url, "config.yaml": CONFIG } });
const announcing = await overlay({
  components: ["announce", "controller"],
  data: {
    "api-servers": api.url,
    "config.yaml": configuration({ edgeproxy: { addressPools: [VIP[4]], announceGrace: "10m" } }),
  },
});
const apps = [];

const savedState = () => Deno.readTextFileSync(`/var/lib/edgeproxy/${STATE_FILE}`);

/** Call it with no API server. Each node's two pods come back at each other's addresses. */
async function powerFailure(peer) {
  const clients = peer ? ["a3", "node-b"] : ["a3"];
  const swapped = apps.map((app) => app.address()).reverse();
  await withNoWrongAnswer(lab, clients, async () => {
    await kubelet.rebootWithCache(async () => {
      for (const [i, app] of apps.entries()) {
        app.stopAnswering();
        kubelet.pinAddress(app.name, swapped[i]);
      }
      await peer?.losePower();
      await peer?.startPods();
    });
    await Promise.all(apps.map((app) => app.answerInNextSandbox()));
    assert.deepEqual(apps.map((app) => app.address()), swapped);
    await eachReachesItsOwn(lab, ["a3"], ["a"]);
    if (!peer) return;
    await peer.startAgent();
    await eachReachesItsOwn(lab, clients, ["a", "b"]);
  });
}

test("the DaemonSet rolls out, its initContainer exits 0, and a Service answers", async () => {
  const { data } = (await rendered(site)).find(({ kind }) => kind === "ConfigMap");
  assert.equal(
    load(data["config.yaml"]).conntrack.maxPerCore,
    0,
    "setup must not resize this machine's conntrack table",
  );
  await kubectl("apply", "-k", site);
  await rolledOut("edgeproxy");
  const [{ status }] = await pods();
  assert.equal(status.initContainerStatuses[0].state.terminated.exitCode, 0);
  assert.equal(status.containerStatuses[0].restartCount, 0);
  assert.equal(await lab.connect("a1", "web"), "b1");
  assert.equal((await lab.get("node-b", "node-a", 10256, "/livez")).status, 200);
  assert.doesNotMatch(await kubectl("logs", "ds/edgeproxy", "-c", "edgeproxy"), /forbidden/i);
});

test("the agent's effective capabilities are NET_ADMIN alone, and its root is read-only", async () => {
  const read = 'while read -r line; do echo "$line"; done </proc/1/$0';
  assert.equal(statusField(await inAgent("sh", "-c", read, "status"), "CapEff"), ONLY_NET_ADMIN);
  assert.match(await inAgent("sh", "-c", read, "mounts"), /^\S+ \/ \S+ ro,/m);
});

test("the image crashes no older nft on the host, and a newer one's sets do not crash it", async () => {
  const nft = (root, command) => lab.sh("node-a", `chroot ${rootPath(root)} nft '${command}'`);
  assert.match(await nft("debian12", "list ruleset"), /table ip edgeproxy/);
  await nft("debian13", "table ip firewall { set banned { type ipv4_addr; }; }");
  await lab.apply(service("later", { endpoints: ["b1"] }));
  await serves("later");
  await nft("debian13", "delete table ip firewall");
  assert.equal((await pods())[0].status.containerStatuses[0].restartCount, 0);
});

test("kubectl exec reaches the agent's status", async () => {
  assert.match(await until(() => inAgent("edgeproxy", "status"), Boolean, PATIENTLY), /node-a/);
});

test("rolling updates fail no connection", async () => {
  const created = async ({ containerID }) =>
    Date.parse(JSON.parse(await ctr("containers", "info", containerID.split("//")[1])).CreatedAt);
  const costs = [];
  await lab.unbroken("a1", "web", async () => {
    for (let round = 0; round < 3; round++) {
      await kubectl("rollout", "restart", "ds/edgeproxy");
      await rolledOut("edgeproxy");
      const { status } = (await pods()).find(({ metadata }) => !metadata.deletionTimestamp);
      const [[setup], [agent]] = [status.initContainerStatuses, status.containerStatuses];
      costs.push(await created(agent) - await created(setup));
    }
  }, { timeoutMs: 5000 });
  console.log(`The initContainer added ${costs.join(", ")} ms to the pod's start`);
});

test("with no setting, the DaemonSet finds pods that swap addresses in a power failure", async () => {
  for (const name of APPS) apps.push(await startApp(lab, name));
  await eachReachesItsOwn(lab, ["a3"], ["a"]);
  await until(savedState, (text) => apps.every((app) => text.includes(app.address())), PATIENTLY);
  await api.whileStopped(powerFailure);
});

test("with two components a Service gets a VIP, which a rolling update keeps", async () => {
  // No controller runs here that would remove this taint.
  await kubectl("taint", "node", "node-a", "node.kubernetes.io/not-ready-");
  await kubectl("apply", "-k", announcing);
  await lab.apply(
    balancer(["b1"], { name: "lobby", families: [4], ingress: undefined, type: "LoadBalancer" }),
  );
  await until(() => lab.connect("ext", VIP), "b1", PATIENTLY);
  await rolledOut("edgeproxy");
  await waitForActive(lab, ["node-a"], [VIP[4]]);
  await lab.unbroken("ext", VIP, async () => {
    await kubectl("rollout", "restart", "ds/edgeproxy");
    await rolledOut("edgeproxy");
  }, { timeoutMs: 5000 });
  assert.match(await kubectl("logs", "ds/edgeproxy", "-c", "edgeproxy"), /Keeping a VIP/);
  assert.doesNotMatch(await kubectl("logs", "deploy/edgeproxy-controller"), /ERROR/);
});

test("the clean-up DaemonSet removes the rules, the VIPs and the saved state", async () => {
  await removeDaemonSet("-k", announcing);
  assert.match(await tables(), /edgeproxy/);
  assert.notDeepEqual([...Deno.readDirSync("/var/lib/edgeproxy")], []);
  await kubectl("apply", "-k", `${release}/container/cleanup`);
  await rolledOut("edgeproxy-cleanup");
  assert.equal(await tables(), "");
  assert.deepEqual(await activeNodes(lab), []);
  assert.deepEqual([...Deno.readDirSync("/var/lib/edgeproxy")], []);
  await removeDaemonSet("-k", `${release}/container/cleanup`);
});

test("kubeadm's own manifests work with the image changed, and with the patch find the pods", async () => {
  await applyKubeadmAddon(IMAGE);
  await rolledOut("kube-proxy");
  await serves();

  const patch = `--patch-file=${release}/container/kubeadm/patch.yaml`;
  await kubectl("patch", "ds/kube-proxy", patch);
  await rolledOut("kube-proxy");
  // The exit status is 1 for any concern, and only the cache matters here.
  const status = ["sh", "-c", "edgeproxy status --output=json || true"];
  await until(
    async () => JSON.parse(await kubectl("exec", "ds/kube-proxy", "--", ...status)).cache.sandboxes,
    (count) => count >= apps.length && count > 0,
    PATIENTLY,
  );
  await serves();
});

test("the image can remove what kube-proxy left in iptables-legacy", async () => {
  await lab.sh(
    "node-a",
    "iptables-legacy -t nat -N KUBE-SERVICES; iptables-legacy -t nat -A OUTPUT -j KUBE-SERVICES",
  );
  await kubectl("exec", "ds/kube-proxy", "--", "edgeproxy", "cleanup", "--kube-proxy");
  assert.doesNotMatch(await lab.sh("node-a", "iptables-legacy-save"), /KUBE-SERVICES/);
  await removeDaemonSet("ds/kube-proxy");
});

test("after a reboot, the entry that containerd left for a pod's old sandbox does not count", async () => {
  const [app] = apps;
  await lab.agent.start();
  await app.isServed();
  await until(() => Deno.statSync(`${lab.agent.stateDirectory}/${STATE_FILE}`), Boolean, PATIENTLY);
  await api.whileStopped(async () => {
    await lab.reboot();
    // host-local gives the address after the one that it gave last, which may be this pod's own.
    kubelet.pinAddress(app.name, "10.244.9.200");
    const old = await app.restart();
    // Restore the old entry, so that it is the newer file, as on a board whose clock starts in the
    // past.
    Deno.writeTextFileSync(old.path, old.text, { mode: 0o600 });
    await lab.agent.start({ wrapper: anotherBoot(lab) });
    await app.isServed();
    await lab.agent.stop();
    Deno.removeSync(old.path);
  });
});

test("the static pod serves from the host's kubeconfig, and finds the pods", async () => {
  await lab.sh("node-a", "nft flush ruleset");
  const cluster = { "certificate-authority": "ca.crt" };
  await must(["install", "-Dm600", api.caFile, "/etc/edgeproxy/ca.crt"]);
  await must([
    "install",
    "-m600",
    api.writeKubeconfig("static", { cluster }),
    "/etc/edgeproxy/kubeconfig",
  ]);
  Deno.writeTextFileSync("/etc/edgeproxy/config.yaml", CONFIG);
  const manifest = `${kubelet.staticPods}/edgeproxy.yaml`;
  Deno.copyFileSync(`${release}/container/static-pod/edgeproxy.yaml`, manifest);
  await serves();
  await eachReachesItsOwn(lab, ["a3"], ["a"]);
});

test("with no setting, the static pod and a peer find each other's pods after a power failure", async () => {
  await lab.sh("node-b", `ip route add 10.244.9.0/24 via ${address("node-a")}`);
  const peer = await startPeer(lab);
  await eachReachesItsOwn(lab, ["a3", "node-b"], ["a", "b"]);
  const addresses = [...apps.map((app) => app.address()), address("b2")];
  const hasAll = (text) => addresses.every((each) => text.includes(each));
  await peer.bothHaveSaved(hasAll, "/var/lib/edgeproxy");
  await api.stop();
  await powerFailure(peer);
});

test("the static pod starts again when the kubelet does, with no API server", async () => {
  await kubelet.reboot();
  await eachReachesItsOwn(lab, ["a3"], ["b"]);
});

test("with no API server the static pod goes back to an earlier image at the next boot", async () => {
  const earlier = "localhost/edgeproxy:earlier";
  const manifest = `${kubelet.staticPods}/edgeproxy.yaml`;
  await ctr("images", "tag", IMAGE, earlier);
  await ctr("images", "remove", IMAGE);
  writeAtomically(manifest, Deno.readTextFileSync(manifest).replaceAll(IMAGE, earlier));
  await kubelet.reboot();
  await eachReachesItsOwn(lab, ["a3"], ["b"]);
});
