/** Follows migration.md's move from IPVS mode. It uses a VM, since this kernel may lack IPVS. */
import assert from "node:assert/strict";
import {
  CLUSTER_CIDRS,
  kubeBinary,
  must,
  service,
  startApiServer,
  startLab,
  until,
} from "../lab/mod.ts";
import { artifacts } from "./artifacts.ts";
import { addKubeconfig, configuration, PATIENTLY, stepsWith, writeIn } from "./machine.ts";
import { scratchRoot } from "./root_filesystems.ts";
import { installInto, startVm } from "./vm.ts";

const { work, release } = artifacts();
const NODE_PORT = 30080;
const PATHS = [
  ["ext", "web", { family: 4 }],
  ["ext", "web", { family: 6 }],
  ["ext", "node-a", { port: NODE_PORT }],
];
const SLOWLY = { timeoutMs: 5000, everyMs: 50 };

const web = (...endpoints) => service("web", { endpoints, nodePort: NODE_PORT });
const api = await startApiServer();
const lab = await startLab([web("b1")], { api, start: false });

const root = await scratchRoot("debian12");
await installInto(root, release);
await must(["cp", kubeBinary("kube-proxy"), `${root}/usr/local/bin/`]);
await addKubeconfig(root, api);
// Both proxies read the same file.
writeIn(
  root,
  "/etc/edgeproxy/config.yaml",
  configuration({
    mode: "ipvs",
    clientConnection: { kubeconfig: "/etc/edgeproxy/kubeconfig" },
    clusterCIDR: CLUSTER_CIDRS.join(","),
  }),
);
writeIn(
  root,
  "/etc/systemd/system/kube-proxy.service",
  "[Service]\nExecStart=/usr/local/bin/kube-proxy --config=/etc/edgeproxy/config.yaml\n",
);
const vm = await startVm(root, Deno.makeTempDirSync({ dir: work }), { asNodeA: true });

const test = stepsWith(async () =>
  (await vm.trySh("journalctl -n 50 -u kube-proxy -u 'edgeproxy*'; ipvsadm -Ln")).output
);
const openAll = () =>
  PATHS.map(([from, to, options]) => lab.open(from, to, { ...options, ...SLOWLY }));
const askAll = (flows) => Promise.all(flows.map((flow) => flow.who()));

async function allReach(who) {
  for (const path of PATHS) {
    await until(() => lab.connect(...path), who, PATIENTLY);
  }
}

const underTraffic = (action) => lab.unbrokenOnAll(PATHS, action, SLOWLY);

const manual = Deno.readTextFileSync(`${release}/docs/reference/migration.md`);
const [stillCarried] = manual.match(/^ipvsadm --list.*/m);
let removal;

test("kube-proxy serves in IPVS mode", async () => {
  await vm.sh(`modprobe nf_conntrack; sysctl -q net.ipv6.conf.all.forwarding=1
    systemctl start kube-proxy`);
  await allReach("b1");
  assert.match(await vm.sh("ipvsadm -Ln"), /10\.244\.2\.11:8080 +Masq/);
});

test("edgeproxy takes the new connections, and IPVS carries the old ones on", async () => {
  const old = openAll();
  await askAll(old);
  await underTraffic(async () => {
    await vm.sh("systemctl stop kube-proxy; systemctl start edgeproxy");
    // IPVS still leads to b1.
    await lab.apply(web("b2"));
    await allReach("b2");
    const output = await vm.sh("edgeproxy cleanup --kube-proxy");
    removal = output.match(/^ +(ipvsadm|ip link|ipset) .*/gm).join("\n");
    assert.doesNotMatch(await vm.sh("iptables-save; ip6tables-save"), /KUBE-SERVICES/);
  });
  assert.deepEqual(await askAll(old), ["b1", "b1", "b1"]);
  assert.ok(Number(await vm.sh(stillCarried)) >= old.length);
  for (const flow of old) flow[Symbol.dispose]();
});

test("once those have ended, IPVS is cleared and no connection fails", async () => {
  await until(async () => (await vm.trySh(stillCarried)).output, "0\n", PATIENTLY);
  await underTraffic(() => vm.sh(removal));
  assert.equal(await vm.sh("ipvsadm --save; ipset list -n; ip -o link | grep ipvs || true"), "");
  const status = async () => (await vm.trySh("edgeproxy status")).output;
  await until(status, /All is well/, PATIENTLY);
});

test("no connection fails on the way back to IPVS mode", async () => {
  await underTraffic(async () => {
    await vm.sh("systemctl stop edgeproxy; systemctl start kube-proxy");
    const synced = /10\.244\.2\.12:8080[^]*fd00:244:0:2::12[^]*KUBE-NODE-PORT[^]*KUBE-NODE-PORT/;
    const rules = "ipvsadm -Ln; iptables-save | grep -m1 'j KUBE-NODE-PORT'; ip6tables-save";
    await until(async () => (await vm.trySh(rules)).output, synced, PATIENTLY);
    await vm.sh("edgeproxy cleanup");
  });
  assert.doesNotMatch(await vm.sh("nft list tables"), /edgeproxy/);
  await allReach("b2");
});
