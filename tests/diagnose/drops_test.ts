import assert from "node:assert/strict";
import { describeChain, findDrops } from "../../mod/diagnose/firewall/drops.ts";
import { must } from "../lab/mod.ts";

const sh = (script) => must(["sh", "-ec", script]);
const ADDRESSES = {
  ip: { here: "127.0.0.1", near: "127.0.0.0/12", far: "192.0.2.0/24" },
  ip6: { here: "::1", near: "::/100", far: "2001:db8::/32" },
};
const PORT = 8080;

async function certainties(hook, connection) {
  return (await findDrops(hook, connection)).map(({ certainty }) => certainty);
}

/** The kernel is the oracle: each rule rejects, and a real connection shows whether it matched. */
async function agreesWithKernel(family, what) {
  const { here } = ADDRESSES[family];
  using _listener = Deno.listen({ hostname: here, port: PORT });
  const passes = await Deno.connect({ hostname: here, port: PORT })
    .then((connection) => (connection.close(), true), () => false);
  const connection = { source: here, destination: here, protocol: "tcp", port: PORT };
  assert.deepEqual(
    await certainties("input", { family, translated: false, inInterface: "lo", ...connection }),
    passes ? [] : ["certain"],
    what,
  );
  return passes;
}

for (const family of ["ip", "ip6"]) {
  const { near, far } = ADDRESSES[family];

  for (const program of [`${family}tables-nft`, `${family}tables-legacy`]) {
    Deno.test(`${program}'s matches are judged as the kernel judges them`, async () => {
      const matches = [
        ...[`-s ${near}`, `-s ${far}`, `! -s ${far}`, `-d ${near}`, `-d ${far}`, `! -d ${near}`],
        ...["-i lo", "-i l+", "-i l", "! -i lo", "-i docker0", "-m comment --comment why"],
        ...["--dport 8080", "--dport 80", "! --dport 80", "--dport 8000:9000", "--dport 1:8079"],
        ...["-m multiport --dports 1,8000:8090", "-m multiport --dports 1:5,80"],
        ...["-m multiport ! --dports 8080,9", "-m state --state NEW", "-m state --state INVALID"],
        ...["-m conntrack --ctstate NEW", "-m conntrack --ctstate DNAT,INVALID"],
        "-m conntrack ! --ctstate DNAT",
      ];
      const seen = new Set();
      for (const match of matches) {
        await sh(`${program} -A INPUT -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT
          ${program} -A INPUT -p tcp --syn ${match} -j REJECT --reject-with tcp-reset`);
        seen.add(await agreesWithKernel(family, match));
        await sh(`${program} -F`);
      }
      assert.equal(seen.size, 2);
    });
  }

  Deno.test(`nft's ${family} matches are judged as the kernel judges them`, async () => {
    const matches = [
      ...[`${family} saddr ${near}`, `${family} daddr ${far}`, `${family} daddr != ${far}`],
      ...["iif lo", "iif != lo", 'iifname "l*"', "iifname eth0", "meta nfproto ipv4"],
      ...["tcp dport 8080", "tcp dport < 8080", "tcp dport 8000-9000", "tcp dport != 8000-9000"],
      ...["ct state new", "ct state invalid,untracked", "ct status dnat", "counter"],
      ...["tcp dport { 80, 8080 }", "tcp dport { 80, 81 }", "tcp dport != { 80, 81 }"],
      ...["tcp dport { 1-5, 8000-9000 }", "tcp dport { 1-5, 9000-9100 }", "tcp dport { 1-5, 7-9 }"],
      ...["tcp dport { 1, 8000-8079 }", "tcp dport { 1, 8000-8080 }", "tcp dport { 1, 8080-9000 }"],
      ...[
        `${family} saddr { ${near}, ${far} }`,
        "iifname { lo, eth0 }",
        "ct state { new, invalid }",
      ],
    ];
    for (const match of matches) {
      await sh(`nft 'add table inet wall
        add chain inet wall in { type filter hook input priority 0; }
        add rule inet wall in ct state established,related accept
        add rule inet wall in ${match} reject with tcp reset'`);
      await agreesWithKernel(family, match);
      await sh("nft delete table inet wall");
    }
  });
}

Deno.test("a verdict map is followed, and one that cannot be makes the drop only likely", async () => {
  await sh(`nft 'add table inet wall; add chain inet wall open; add rule inet wall open accept
    add chain inet wall in { type filter hook input priority 0; }
    add rule inet wall in ct state vmap { established : accept, related : accept, invalid : drop }
    add rule inet wall in tcp dport vmap { 22 : jump open, 80 : goto open }
    add rule inet wall in reject with tcp reset'`);
  const tcp = { family: "ip", protocol: "tcp" };
  assert.equal(await agreesWithKernel("ip"), false);
  for (const port of [22, 80]) assert.deepEqual(await certainties("input", { ...tcp, port }), []);
  assert.deepEqual(await certainties("input", tcp), ["likely"]);
  await sh("nft insert rule inet wall in ip saddr . tcp dport { 127.0.0.1 . 81 } accept");
  assert.deepEqual(await certainties("input", { ...tcp, port: 81 }), ["likely"]);
  await sh("nft flush ruleset");
});

Deno.test("a drop is as certain as the rules before it allow, and is found by hook", async () => {
  const web = { family: "ip", protocol: "tcp", port: 80 };
  await sh(`iptables-nft -P INPUT DROP
    iptables-nft -A INPUT -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
    iptables-nft -A INPUT -p tcp --dport 22 -j ACCEPT`);
  const [drop] = await findDrops("input", web);
  assert.deepEqual(
    [describeChain(drop), drop.byPolicy, drop.certainty],
    ["iptables-nft's INPUT chain (filter)", true, "certain"],
  );
  assert.deepEqual(await certainties("input", { family: "ip" }), ["likely"]);
  assert.deepEqual(await certainties("input", { ...web, port: 22 }), []);
  assert.deepEqual(await certainties("input", { family: "ip6" }), []);
  assert.deepEqual(await certainties("forward", web), []);

  await sh("iptables-nft -P INPUT ACCEPT; iptables-nft -A INPUT -m mark --mark 1 -j DROP");
  assert.deepEqual(await certainties("input", web), ["possible"]);
  await sh("nft 'add table ip filter { flags dormant; }'");
  assert.deepEqual(await certainties("input", web), []);
  await sh("nft flush ruleset");
});
