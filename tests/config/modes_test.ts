import assert from "node:assert/strict";
import { config, notes, settings } from "./support.ts";

const SECTIONS = `
iptables: {masqueradeBit: 1, syncPeriod: 11s, minSyncPeriod: 1s}
nftables: {masqueradeBit: 2, syncPeriod: 12s, minSyncPeriod: 2s, masqueradeAll: true}
ipvs: {syncPeriod: 13s, minSyncPeriod: 3s}`;

Deno.test("each mode reads its own section", () => {
  const read = (mode) => {
    const { rules, syncPeriodMs, minSyncPeriodMs } = settings(config(`mode: "${mode}"${SECTIONS}`));
    return [rules.masqueradeAll, rules.masqueradeBit, syncPeriodMs, minSyncPeriodMs];
  };
  assert.deepEqual(read(""), [false, 1, 11_000, 1000]);
  assert.deepEqual(read("iptables"), [false, 1, 11_000, 1000]);
  assert.deepEqual(read("nftables"), [true, 2, 12_000, 2000]);
  assert.deepEqual(read("ipvs"), [false, 1, 13_000, 3000]);
});

Deno.test("a value in another mode's section is a warning", () => {
  assert.deepEqual(notes("warn", config("mode: nftables\niptables: {masqueradeAll: true}")), [
    "No effect in mode nftables: iptables.masqueradeAll",
  ]);
  assert.deepEqual(notes("warn", "--proxy-mode=nftables", "--masquerade-all"), []);
});

Deno.test("any mode but nftables logs that nftables is used, and where NodePorts answer", () => {
  const logged = (...args) => notes("info", ...args).join("\n");
  assert.match(logged(), /not set: nftables is used.* answer on every address and localhost/);
  assert.match(logged("--proxy-mode=ipvs"), /is ipvs: nftables is used/);
  assert.doesNotMatch(logged("--proxy-mode=nftables"), /nftables is used/);
});

Deno.test("NodePorts answer where kube-proxy's would, and on localhost when it is listed", () => {
  const every = ["0.0.0.0/0", "::/0"];
  const cases = [
    // mode, nodePortAddresses, localhostNodePorts -> primary, localhost, ranges
    ["nftables", "", true, true, false, []],
    ["nftables", "primary, localhost", true, true, true, []],
    ["nftables", "localhost, 10.0.0.7/8", true, false, true, ["10.0.0.0/8"]],
    ["nftables", "0.0.0.0/0", true, false, false, every],
    ["nftables", "all", true, false, false, every],
    ["nftables", "all, localhost", true, false, true, every],
    ["iptables", "all", true, false, true, every],
    ["", "", true, false, true, every],
    ["ipvs", "", true, false, true, every],
    ["iptables", "", false, false, false, every],
    ["iptables", "primary", true, true, false, []],
    ["iptables", "primary, localhost", false, true, true, []],
    ["iptables", "10.0.0.0/8", true, false, false, ["10.0.0.0/8", "::/0"]],
    ["iptables", "127.0.0.0/8, fd00::/8", true, false, true, ["127.0.0.0/8", "fd00::/8"]],
  ];
  for (const [mode, list, allowed, primary, localhost, cidrs] of cases) {
    const yaml =
      `mode: ${mode}\nnodePortAddresses: [${list}]\niptables: {localhostNodePorts: ${allowed}}`;
    assert.deepEqual(
      settings(config(yaml)).rules.nodePortAddresses,
      { primary, localhost, cidrs },
      yaml,
    );
  }
  const forbidden = settings(
    config("nodePortAddresses: [localhost]"),
    "--iptables-localhost-nodeports=false",
  );
  assert.equal(forbidden.rules.nodePortAddresses.localhost, false);
});

Deno.test("ranges that leave a family open, or loopback unserved, are pointed out", () => {
  const args = ["--proxy-mode=nftables", "--nodeport-addresses=127.0.0.0/8"];
  assert.match(notes("info", ...args).join(), /no IPv6 range, so IPv6 NodePorts answer on every/);
  assert.match(notes("warn", ...args).join(), /List localhost instead/);
});

Deno.test("invalid segments are dropped where kube-proxy drops them", () => {
  const drops = (...flags) => settings(...flags).rules.dropsInvalid;
  assert.deepEqual([drops(), drops("--proxy-mode=iptables")], [true, true]);
  assert.deepEqual(
    [
      drops("--proxy-mode=nftables"),
      drops("--proxy-mode=ipvs"),
      drops("--conntrack-tcp-be-liberal"),
    ],
    [false, false, false],
  );
});

Deno.test("the gates that change a Service act, and the others are named", () => {
  const rules = (gates, ...more) => settings(`--feature-gates=${gates}`, ...more).rules;
  assert.equal(settings().rules.ignoresExternalIps, false);
  assert.equal(rules("AllowServiceExternalIPs=false").ignoresExternalIps, true);
  assert.equal(rules("AllBeta=false").ignoresNodeHints, true);
  assert.equal(rules("AllBeta=false,PreferSameTrafficDistribution=true").ignoresNodeHints, false);
  const loopback = ["--proxy-mode=nftables", "--nodeport-addresses=127.0.0.0/8"];
  for (const on of [true, false]) {
    const { nodePortAddresses } = rules(`KubeProxyNFTablesLocalhostNodePorts=${on}`, ...loopback);
    assert.equal(nodePortAddresses.localhost, on);
  }
  assert.match(
    notes("info", "--feature-gates=AllowServiceExternalIPs=false,WatchListClient=true").join("\n"),
    /No effect among the feature gates: WatchListClient$/m,
  );
});

Deno.test("pods are detected in each of the four ways", () => {
  const detection = (yaml) => settings(config(yaml)).rules.podDetection;
  assert.deepEqual(detection("clusterCIDR: 10.244.0.1/16, FD00:0::/56"), {
    mode: "ClusterCIDR",
    cidrs: ["10.244.0.0/16", "fd00::/56"],
  });
  assert.deepEqual(detection("detectLocalMode: NodeCIDR"), { mode: "NodeCIDR" });
  assert.deepEqual(
    detection("detectLocalMode: BridgeInterface\ndetectLocal: {bridgeInterface: cni0}"),
    {
      mode: "BridgeInterface",
      name: "cni0",
    },
  );
  assert.deepEqual(
    detection("detectLocalMode: InterfaceNamePrefix\ndetectLocal: {interfaceNamePrefix: cali}"),
    { mode: "InterfaceNamePrefix", prefix: "cali" },
  );
});
