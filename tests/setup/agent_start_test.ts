import assert from "node:assert/strict";
import { hasCapability } from "../../mod/linux/capabilities.ts";
import { legacyTableNames } from "../../mod/linux/firewall/legacy_iptables.ts";
import { KernelFiles } from "../../mod/linux/sysctl.ts";
import { prepareForAgent } from "../../mod/setup/agent_start.ts";
import { service, startLab, until } from "../lab/mod.ts";
import {
  CONNTRACK,
  FakeHost,
  NET_ADMIN_ONLY,
  NO_BRIDGE_NETFILTER,
  NO_CAPABILITIES,
  READ_ONLY_SYSCTLS,
  withMounts,
} from "./stand_in.ts";

const WEB = service("web", { endpoints: ["a1"] });
const CONFINED = [...READ_ONLY_SYSCTLS, ...NET_ADMIN_ONLY];
const start = (node, ...flags) => prepareForAgent(node.settings(...flags), node.root);

Deno.test("a privileged agent loads modules and tunes conntrack, and nothing more", async () => {
  assert.ok(hasCapability("SYS_MODULE"), "This test needs CAP_SYS_MODULE, though it loads nothing");
  using node = new FakeHost({
    "proc/modules": "",
    "etc/cni/net.d/10-pods.conf": '{"type": "bridge"}',
    ...NO_BRIDGE_NETFILTER,
  });
  node.modprobe('for name; do mkdir -p "sys/module/$name"; done');
  assert.deepEqual(await start(node, "--cluster-cidr=10.244.0.0/16,fd00:244::/48"), {
    families: ["ip", "ip6"],
  });
  const loaded = ["nf_tables", "nf_conntrack_netlink", "nf_nat", "nft_chain_nat"];
  assert.deepEqual(node.modulesAskedFor, loaded);
  assert.equal(node.read(`${CONNTRACK}max`), "262144");
  assert.equal(node.read("proc/sys/net/ipv4/ip_forward"), "0");
  assert.equal(node.read("proc/sys/net/ipv6/conf/all/forwarding"), "0");

  await start(node);
  assert.deepEqual(node.modulesAskedFor, loaded);
});

Deno.test("an agent on too old a kernel ends with an error, having changed nothing", async () => {
  using node = new FakeHost({ "proc/sys/kernel/osrelease": "5.10.0" });
  const before = node.snapshot();
  await assert.rejects(start(node), { message: /older than 5\.13/, fix: /skip-version-check/ });
  assert.deepEqual(node.snapshot(), before);
});

Deno.test("after setup, an agent with NET_ADMIN alone serves and warns of nothing", async () => {
  await using lab = await startLab([WEB], { start: false, bridged: true });
  assert.equal((await lab.agent.run(["setup", ...lab.agent.args])).code, 0);
  await lab.agent.start({ wrapper: CONFINED, config: { oomScoreAdj: -999 } });
  assert.match(Deno.readTextFileSync(`/proc/${lab.agent.pid}/status`), /^CapEff:\s0+1000$/m);
  for (const family of [4, 6]) assert.equal(await lab.connect("a2", "web", { family }), "a1");
  await until(() => lab.agent.log(), /oomScoreAdj stays/);
  assert.doesNotMatch(lab.agent.log(), /WARNING|ERROR/);
});

Deno.test("without setup, that agent still serves, and says what setup would fix", async () => {
  await using lab = await startLab([WEB], { start: false, bridged: true });
  await lab.sh("node-a", "sysctl -w net.ipv4.ip_forward=0 net.bridge.bridge-nf-call-iptables=0");
  await lab.sh("node-a", "iptables-legacy -t nat -N KUBE-SERVICES");
  await lab.agent.start({ wrapper: CONFINED, config: { oomScoreAdj: 1000 } });
  assert.equal(await lab.connect("node-a", "web"), "a1");
  for (const name of ["tcp_timeout_established", "ip_forward", "bridge-nf-call-iptables"]) {
    await until(() => lab.agent.log(), new RegExp(`WARNING.*${name}.*edgeproxy setup`));
  }
  await until(() => lab.agent.log(), /WARNING.*\(iptables-legacy\).*cleanup --kube-proxy/);
  assert.equal(Deno.readTextFileSync(`/proc/${lab.agent.pid}/oom_score_adj`), "1000\n");
});

Deno.test("an agent without NET_ADMIN says so, and the node's rules stay", async () => {
  await using lab = await startLab([WEB]);
  await lab.agent.start({ wrapper: NO_CAPABILITIES, wait: false });
  assert.equal((await lab.agent.exited).code, 1);
  assert.match(lab.agent.log(), /CAP_NET_ADMIN/);
  assert.equal(await lab.connect("a2", "web"), "a1");
});

Deno.test("an agent that may not list iptables-legacy's tables goes by the module's refcount", () => {
  using node = new FakeHost({
    "sys/module/iptable_filter/refcnt": 1,
    "sys/module/ip6table_filter/refcnt": 0,
  });
  const files = new KernelFiles(node.root);
  assert.deepEqual(["ip", "ip6"].map((family) => legacyTableNames(files, family)), [
    ["filter"],
    [],
  ]);
});

Deno.test("a host without IPv6 serves IPv4", async () => {
  await using lab = await startLab([WEB], { start: false });
  await lab.sh("node-a", "sysctl -w net.ipv6.conf.all.disable_ipv6=1");
  // This imitates /proc/sys/net on a kernel that was booted with ipv6.disable=1.
  const bootedWithout = withMounts(
    `cd "$(mktemp -d)"; mkdir ipv4 netfilter
    for each in *; do mount --bind /proc/sys/net/$each $each; done; mount --rbind . /proc/sys/net`,
  );
  for (const wrapper of [[], bootedWithout]) {
    await lab.reboot();
    const setup = await lab.agent.run(["setup", ...lab.agent.args], { wrapper });
    assert.equal(setup.code, 0, setup.output);
    await lab.agent.start({ wrapper, config: { nodePortAddresses: ["primary", "localhost"] } });
    assert.equal(await lab.connect("a2", "web"), "a1");
    assert.equal(await lab.sh("node-a", "nft list tables"), "table ip edgeproxy\n");
    assert.doesNotMatch(lab.agent.log(), /ERROR/);
  }
});

Deno.test("a host without IPv4 serves IPv6", async () => {
  await using lab = await startLab([WEB], { start: false });
  await lab.sh("node-a", "ip -4 address flush scope global; ip -4 address flush dev lo");
  await lab.sh("node-a", "sysctl -w net.ipv4.ip_forward=0");
  await lab.agent.start({
    config: { clusterCIDR: "fd00:244::/48", bindAddress: "::" },
    wait: false,
  });
  await until(() => lab.connect("a2", "web", { family: 6, timeoutMs: 100 }), "a1");
  await until(
    async () => (await lab.get("ext", "node-a", 10256, "/healthz", { family: 6 })).status,
    200,
  );
  assert.doesNotMatch(lab.agent.log(), /ERROR|ip_forward/);
});
