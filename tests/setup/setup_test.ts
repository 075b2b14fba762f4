import assert from "node:assert/strict";
import { prepareNode } from "../../mod/setup/setup.ts";
import { isAtLeast, requireLinux } from "../../mod/setup/versions.ts";
import { must } from "../lab/mod.ts";
import { CONNTRACK, FakeHost, HASH_SIZE, messagesOf, NO_BRIDGE_NETFILTER } from "./stand_in.ts";

const IP_FORWARD = "proc/sys/net/ipv4/ip_forward";
const IPV6_FORWARDING = "proc/sys/net/ipv6/conf/all/forwarding";
const BRIDGE_CALL = "proc/sys/net/bridge/bridge-nf-call-";
const MODULAR = { "proc/modules": "" };
const FLANNEL = { "etc/cni/net.d/10-flannel.conflist": '{"plugins": [{"type": "flannel"}]}' };
const LOADS = 'for name; do mkdir -p "sys/module/$name"; done';

const setUp = (node, flags = [], options = {}) =>
  prepareNode(node.settings(...flags), { sysRoot: node.root, ...options });

Deno.test("setup sets kube-proxy's conntrack values, and a second run changes nothing", async () => {
  using node = new FakeHost();
  const flags = [
    "--conntrack-tcp-be-liberal",
    "--conntrack-udp-timeout=45s",
    "--conntrack-udp-timeout-stream=3m",
  ];
  await setUp(node, flags);
  const wanted = {
    max: 8 * 32768,
    buckets: 2 * 32768,
    tcp_timeout_established: 86400,
    tcp_timeout_close_wait: 3600,
    tcp_be_liberal: 1,
    udp_timeout: 45,
    udp_timeout_stream: 180,
  };
  for (const [name, value] of Object.entries(wanted)) {
    assert.equal(node.read(CONNTRACK + name), String(value), name);
  }
  assert.equal(node.read(IP_FORWARD), "1");

  Deno.utimeSync(`${node.root}/${IP_FORWARD}`, 0, 0);
  assert.deepEqual((await setUp(node, flags)).filter(({ status }) => status !== "ok"), []);
  assert.equal(Deno.statSync(`${node.root}/${IP_FORWARD}`).mtime.getTime(), 0);
  assert.equal(await must(["nft", "list", "ruleset"]), "");
});

Deno.test("a small machine gets conntrack.min, and a higher limit is never lowered", async () => {
  using node = new FakeHost({ "sys/devices/system/cpu/online": "0", [HASH_SIZE]: 500000 });
  await setUp(node);
  assert.deepEqual([node.read(`${CONNTRACK}max`), node.read(HASH_SIZE)], ["131072", "500000"]);
  node.write(`${CONNTRACK}max`, 2000000);
  await setUp(node);
  assert.equal(node.read(`${CONNTRACK}max`), "2000000");
});

Deno.test("a large machine's conntrack limit is capped as kube-proxy's is, but not below the minimum", async () => {
  using node = new FakeHost({ "sys/devices/system/cpu/online": "0-127" });
  await setUp(node);
  assert.equal(node.read(`${CONNTRACK}max`), "1048576");
  await setUp(node, ["--conntrack-min=2000000"]);
  assert.equal(node.read(`${CONNTRACK}max`), "2000000");
});

Deno.test("zero leaves the kernel's conntrack values", async () => {
  using node = new FakeHost({ [IP_FORWARD]: 1, [`${CONNTRACK}tcp_be_liberal`]: 1 });
  const before = node.snapshot();
  await setUp(node, [
    "--conntrack-max-per-core=0",
    "--conntrack-tcp-timeout-established=0s",
    "--conntrack-tcp-timeout-close-wait=0s",
  ]);
  assert.deepEqual(node.snapshot(), before);
});

Deno.test("a dry run names each change and makes none", async () => {
  using node = new FakeHost({ ...MODULAR, ...FLANNEL });
  const before = node.snapshot();
  const planned = messagesOf(await setUp(node, [], { dryRun: true }), "planned");
  for (const change of ["nf_tables", "nf_conntrack_max=262144", "ip_forward=1", "iptables=1"]) {
    assert.ok(planned.includes(change), `${change} in ${planned}`);
  }
  assert.deepEqual(node.snapshot(), before);
});

Deno.test("a value that cannot be written is a warning, and the rest are still set", async () => {
  using node = new FakeHost({ [`${CONNTRACK}tcp_timeout_established`]: undefined });
  const findings = await setUp(node);
  assert.match(messagesOf(findings, "warning"), /Cannot set .*tcp_timeout_established=86400/);
  assert.equal(messagesOf(findings, "error"), "");
  assert.equal(node.read(`${CONNTRACK}tcp_timeout_close_wait`), "3600");
});

Deno.test("where the conntrack limit is refused, the hash size is left too", async () => {
  using node = new FakeHost({ [`${CONNTRACK}max`]: undefined });
  assert.match(messagesOf(await setUp(node), "warning"), /nf_conntrack_max/);
  assert.equal(node.read(HASH_SIZE), "16384");
});

Deno.test("IPv6 forwarding is turned on only with an IPv6 pod range", async () => {
  using node = new FakeHost();
  await setUp(node, ["--cluster-cidr=10.244.0.0/16"]);
  assert.equal(node.read(IPV6_FORWARDING), "0");
  await setUp(node, ["--cluster-cidr=10.244.0.0/16,fd00:244::/48"]);
  assert.equal(node.read(IPV6_FORWARDING), "1");
});

Deno.test("at boot, uplinks keep accepting router advertisements and pods' interfaces do not", async () => {
  const links = { "up0.7": "type vxlan id 7 dstport 4789", pod0: "type veth", cni0: "type bridge" };
  const acceptRa = (link) => `proc/sys/net/ipv6/conf/${link}/accept_ra`;
  using node = new FakeHost();
  for (const [link, type] of Object.entries(links)) {
    await must(["ip", "link", "add", link, ...type.split(" ")]);
    node.write(acceptRa(link), 1);
    node.write(`proc/sys/net/ipv6/conf/${link}/forwarding`, 0);
  }
  try {
    await setUp(node, ["--cluster-cidr=fd00:244::/48"]);
    assert.deepEqual(Object.keys(links).map((link) => node.read(acceptRa(link))), ["2", "1", "1"]);

    node.write(IPV6_FORWARDING, 0);
    node.write(acceptRa("up0.7"), 1);
    const file = `${node.root}/${acceptRa("up0.7")}`;
    await must(["mount", "--bind", "-o", "ro", file, file]);
    const findings = await setUp(node, ["--cluster-cidr=fd00:244::/48"]);
    await must(["umount", file]);
    assert.match(messagesOf(findings, "warning"), /could lose its default route/);
    assert.equal(node.read(IPV6_FORWARDING), "0");
  } finally {
    for (const link of Object.keys(links)) await must(["ip", "link", "delete", link]);
  }
});

Deno.test("only missing modules are loaded, and br_netfilter only for bridged pods", async () => {
  using node = new FakeHost({
    ...MODULAR,
    ...NO_BRIDGE_NETFILTER,
    "lib/modules/6.1.0-28-amd64/modules.builtin": "kernel/net/netfilter/nf_nat.ko",
    "etc/cni/net.d/05-routed.conflist": '{"plugins": [{"type": "ptp"}]}',
    ...FLANNEL,
  });
  node.modprobe(LOADS);
  await setUp(node);
  assert.deepEqual(node.modulesAskedFor, ["nf_tables", "nf_conntrack_netlink", "nft_chain_nat"]);

  Deno.removeSync(`${node.root}/etc/cni/net.d/05-routed.conflist`);
  node.modprobe(`echo 0 | tee ${BRIDGE_CALL}iptables >${BRIDGE_CALL}ip6tables`);
  Deno.mkdirSync(`${node.root}/proc/sys/net/bridge`);
  await setUp(node, ["--cluster-cidr=10.244.0.0/16"]);
  assert.deepEqual(node.modulesAskedFor, ["br_netfilter"]);
  assert.equal(node.read(`${BRIDGE_CALL}iptables`), "1");
  assert.equal(node.read(`${BRIDGE_CALL}ip6tables`), "0");
});

Deno.test("a failed modprobe is no error where the features are there anyway", async () => {
  using node = new FakeHost(MODULAR);
  node.modprobe("echo 'Module nf_tables not found in directory /lib/modules' >&2; exit 1");
  const findings = await setUp(node);
  assert.equal(messagesOf(findings, "error") + messagesOf(findings, "warning"), "");
  assert.match(
    messagesOf(findings, "ok"),
    /not found in directory[^]*supports \d+ nftables features/,
  );
  assert.equal(node.read(IP_FORWARD), "1");
});

Deno.test("a kernel without modules is not asked for any", async () => {
  using node = new FakeHost();
  await setUp(node);
  assert.deepEqual(node.modulesAskedFor, []);
});

Deno.test("bridged pods without br_netfilter are an error that names it", async () => {
  using node = new FakeHost({ ...MODULAR, ...NO_BRIDGE_NETFILTER });
  const flags = ["--detect-local-mode=BridgeInterface", "--pod-bridge-interface=pods0"];
  assert.match(messagesOf(await setUp(node, flags), "error"), /pods0.*CONFIG_BRIDGE_NETFILTER/);
  assert.equal(node.read(IP_FORWARD), "0");
});

Deno.test("an old kernel is refused before any change, unless the check is skipped", async () => {
  using node = new FakeHost({
    ...MODULAR,
    "proc/sys/kernel/osrelease": "4.18.0-553.el8_10.x86_64",
  });
  const before = node.snapshot();
  assert.match(
    messagesOf(await setUp(node), "error"),
    /4\.18.*older than 5\.13.*--skip-version-check/,
  );
  assert.deepEqual(node.snapshot(), before);
  assert.equal(messagesOf(await setUp(node, ["--skip-version-check"]), "error"), "");
  assert.equal(node.read(IP_FORWARD), "1");
});

Deno.test("versions are compared as versions", () => {
  const cases = [
    ["1.0.10", "1.0.9", true],
    ["1.0.1", "1.0.1", true],
    ["1.1", "1.0.1", true],
    ["1.0", "1.0.1", false],
    ["0.9.9", "1.0.1", false],
    ["5.4.0-200-generic", "5.13", false],
    ["5.13.0-rc1+", "5.13", true],
    ["10.0.1", "5.13", true],
    ["unknown", "5.13", false],
  ];
  for (const [version, minimum, wanted] of cases) {
    assert.equal(isAtLeast(version, minimum), wanted, `${version} against ${minimum}`);
  }
});

Deno.test("another operating system gets one clear error", () => {
  assert.throws(() => requireLinux("darwin"), /Linux.*darwin/);
});
