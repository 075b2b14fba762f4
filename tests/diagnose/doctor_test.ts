import assert from "node:assert/strict";
import { NO_CAPABILITIES, withMounts } from "../setup/stand_in.ts";
import { preparedLab, problems, runDoctor } from "./doctor.ts";

const checksOf = (findings) => findings.map(({ check }) => check);

/** Runs the commands that doctor gave, after which all must be well. */
async function fix(lab, findings) {
  await lab.sh("node-a", findings.flatMap(({ commands }) => commands).join("\n"));
  assert.deepEqual(await problems(lab), []);
}

Deno.test("doctor finds nothing wrong around a working agent", async () => {
  await using lab = await preparedLab({ bridged: true, start: true });
  const { code, stdout } = await runDoctor(lab);
  assert.equal(code, 0, stdout);
  assert.match(stdout, /All is well/);
});

Deno.test("doctor finds forwarding and bridge filtering off, and changes nothing", async () => {
  await using lab = await preparedLab({ bridged: true });
  const names =
    "net.ipv4.ip_forward net.ipv6.conf.all.forwarding net.bridge.bridge-nf-call-iptables";
  await lab.sh("node-a", `for name in ${names}; do sysctl -w $name=0; done`);
  const found = await problems(lab);
  assert.deepEqual(checksOf(found), ["forwarding", "forwarding", "bridge-netfilter"]);
  for (const { mend } of found) assert.match(mend, /edgeproxy setup/);
  assert.equal(await lab.sh("node-a", `sysctl -n ${names}; nft list ruleset`), "0\n0\n0\n");
});

Deno.test("doctor finds bridged pods without br_netfilter", async () => {
  await using lab = await preparedLab({ bridged: true });
  const found = await problems(lab, {
    wrapper: withMounts("mount -t tmpfs none /proc/sys/net/bridge"),
  });
  assert.deepEqual(checksOf(found), ["bridge-netfilter"]);
  assert.match(found[0].message, /cni0.*br_netfilter is missing/);
});

Deno.test("doctor finds hairpin mode off and strict rp_filter, and its commands fix them", async () => {
  await using lab = await preparedLab({ bridged: true, start: true });
  await lab.sh("node-a", "ip link set pod-a1 type bridge_slave hairpin off");
  await lab.sh("node-a", "sysctl -w net.ipv4.conf.eth0.rp_filter=1");
  assert.equal(await lab.connect("a1", "web", { timeoutMs: 200 }), "timeout");
  const found = await problems(lab);
  assert.deepEqual(checksOf(found), ["hairpin", "rp-filter"]);
  assert.match(found[0].message, /on pod-a1 of cni0/);
  assert.match(found[1].message, /strict on eth0:/);
  await fix(lab, found);
  assert.equal(await lab.connect("a1", "web"), "a1");
});

Deno.test("doctor finds each firewall that drops forwarded packets, and fixes it", async () => {
  await using lab = await preparedLab({ start: true });
  await lab.sh(
    "node-a",
    `iptables-nft -P FORWARD DROP
    iptables-legacy -P FORWARD DROP
    ip6tables-legacy -N last; ip6tables-legacy -A last -j REJECT; ip6tables-legacy -A FORWARD -j last
    ip6tables-nft -A FORWARD -s 2001:db8::1 -j DROP
    nft 'add table inet zones; add chain inet zones last; add rule inet zones last counter reject
      add chain inet zones through { type filter hook forward priority 10; }
      add rule inet zones through ct state established accept; add rule inet zones through jump last'`,
  );
  assert.notEqual(await lab.connect("a2", "web", { timeoutMs: 200 }), "a1");
  const found = await problems(lab);
  assert.deepEqual(found.map(({ message }) => message.split(" drops")[0]), [
    "The chain inet zones through",
    "iptables-nft's FORWARD chain (filter)",
    "iptables-legacy's FORWARD chain (filter)",
    "ip6tables-legacy's FORWARD chain (filter)",
  ]);
  await fix(lab, found);
  for (const family of [4, 6]) assert.equal(await lab.connect("a2", "web", { family }), "a1");
});

Deno.test("doctor finds a nearly full conntrack table", async () => {
  await using lab = await preparedLab({ start: true });
  await lab.tally("a2", "web", { count: 90, protocol: "tcp" });
  // The real limit applies to the whole machine, so a file is mounted over it.
  const [limit, sysctl] = [`${lab.directory}/limit`, "/proc/sys/net/netfilter/nf_conntrack"];
  const wrapper = withMounts(
    `echo $(($(cat ${sysctl}_count) + 10)) >${limit}; mount --bind ${limit} ${sysctl}_max`,
  );
  const found = await problems(lab, { wrapper });
  assert.deepEqual(checksOf(found), ["conntrack-table"]);
  assert.match(found[0].mend, /conntrack\.min to \d+/);
});

Deno.test("doctor finds kube-proxy's leftovers in every back end", async () => {
  await using lab = await preparedLab();
  await lab.sh(
    "node-a",
    `nft add table ip6 kube-proxy; ip link add kube-ipvs0 type bridge
    iptables-nft -t nat -N KUBE-SERVICES; ip6tables-legacy -N KUBE-SERVICES`,
  );
  const [found, ...others] = await problems(lab);
  assert.deepEqual(others, []);
  assert.match(found.message, /\(nftables, iptables-nft, iptables-legacy, IPVS\)/);
  assert.match(found.mend, /cleanup --kube-proxy/);
});

Deno.test("doctor finds that there is no route for the Service range", async () => {
  await using lab = await preparedLab({ start: true });
  await lab.sh("node-a", "ip route delete default; ip -6 route delete default");
  assert.equal(await lab.connect("node-a", "web"), "unreachable");
  assert.deepEqual(checksOf(await problems(lab)), ["service-route", "service-route"]);
  await lab.sh("node-a", "ip route add 10.96.0.0/14 dev eth0; ip route add fd00:96::/112 dev eth0");
  assert.deepEqual(await problems(lab), []);
  assert.equal(await lab.connect("node-a", "web"), "a1");
});

Deno.test("doctor fits 80 columns, colours only a terminal, and says what it could not check", async () => {
  await using lab = await preparedLab();
  await lab.sh("node-a", "sysctl -w net.ipv4.ip_forward=0 net.ipv4.conf.all.rp_filter=1");
  Deno.writeTextFileSync(`${lab.manifests}/broken.yaml`, "kind: [");
  const env = { NO_COLOR: "", TERM: "xterm" };
  const { code, stdout } = await runDoctor(lab, [], { env, wrapper: NO_CAPABILITIES });
  assert.equal(code, 1);
  for (const expected of [/Fix: /, /broken\.yaml/, /Not checked.*CAP_NET_ADMIN/]) {
    assert.match(stdout, expected);
  }
  assert.deepEqual(stdout.split("\n").filter((line) => !/^[ -~]{0,80}$/.test(line)), []);

  const wrapper = ["sh", "-c", 'script -qec "$*" /dev/null', "sh"];
  assert.ok((await runDoctor(lab, [], { env, wrapper })).stdout.includes("\x1b[31merror"));
});
