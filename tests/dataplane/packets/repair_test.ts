import assert from "node:assert/strict";
import {
  FAMILIES,
  holdsRules,
  kernelRules,
  matchesRender,
  service,
  sleep,
  startLab,
  until,
} from "../../lab/mod.ts";
import { expectPackets, fromEveryone, FRONTENDS, LB, range } from "./expect.ts";
import { openFlows } from "./flows.ts";
import { stickyClients } from "./sticky.ts";
import { commitsDuring, FOREIGN_TABLES, VARIETY } from "./variety.ts";

// With an hour between periodic syncs, only noticing the damage can fix it.
const config = { nftables: { syncPeriod: "1h" } };
const nft = (lab, commands) => lab.sh("node-a", "nft -f -", { stdin: commands });

/** Finds the names of parts to damage in nft's listing, so that the tests assume no layout. */
async function partsOf(lab, family) {
  const table = `${family} edgeproxy`;
  const { nftables } = JSON.parse(await lab.sh("node-a", `nft -j list table ${table}`));
  const all = (kind) => nftables.flatMap((entry) => entry[kind] ?? []);
  const ip = LB[family === "ip" ? 4 : 6];
  const hook = all("chain").find(({ hook, type }) => hook === "prerouting" && type === "nat").name;
  const mapTo = (type) =>
    all("map").find(({ map, elem }) =>
      map.includes(type) && JSON.stringify(elem ?? "").includes(`"${ip}"`)
    );
  const keyIn = ({ elem }) =>
    elem.map(([key]) => (key.elem?.val ?? key).concat).find((key) => key[0] === ip).join(" . ");
  return {
    table,
    hook,
    inner: all("chain").findLast(({ hook }) => !hook).name,
    handle: all("rule").findLast(({ chain }) => chain === hook).handle,
    verdicts: mapTo("verdict").name,
    verdictKey: keyIn(mapTo("verdict")),
    addresses: mapTo("_addr").name,
    addressKey: keyIn(mapTo("_addr")),
    stranger: family === "ip" ? "10.244.2.12" : "fd00:244:0:2::12",
    ip,
  };
}

const DAMAGE = {
  tables: [
    () => "flush ruleset",
    (p) => `delete table ${p.table}`,
    (p) => `flush table ${p.table}`,
    (p) => `add table ${p.table} { flags dormant; }`,
    (p) =>
      `delete table ${p.table}; add table ${p.table}; add set ${p.table} ${p.verdicts} { type mark; }`,
  ],
  chains: [
    (p) => `flush chain ${p.table} ${p.hook}; delete chain ${p.table} ${p.hook}`,
    (p) => `flush chain ${p.table} ${p.inner}`,
    (p) => `add chain ${p.table} ${p.hook} { policy drop; }`,
    (p) => `rename chain ${p.table} ${p.hook} renamed`,
    (p) => `add chain ${p.table} intruder { type filter hook forward priority 0; policy drop; }`,
  ],
  rules: [
    (p) => `delete rule ${p.table} ${p.hook} handle ${p.handle}`,
    (p) => `replace rule ${p.table} ${p.hook} handle ${p.handle} accept`,
    (p) => `insert rule ${p.table} ${p.hook} drop`,
  ],
  "maps and elements": [
    (p) => `flush map ${p.table} ${p.verdicts}`,
    (p) => `flush table ${p.table}; delete map ${p.table} ${p.addresses}`,
    (p) => `delete element ${p.table} ${p.verdicts} { ${p.verdictKey} }`,
    (p) =>
      `delete element ${p.table} ${p.addresses} { ${p.addressKey} }; ` +
      `add element ${p.table} ${p.addresses} { ${p.addressKey} : ${p.stranger} }`,
    (p) =>
      `add element ${p.table} ${p.verdicts} { ${p.verdictKey.replace(p.ip, p.stranger)} : drop }`,
  ],
};

for (const [part, damages] of Object.entries(DAMAGE)) {
  Deno.test(`damage to ${part} is repaired`, async () => {
    await using lab = await startLab(VARIETY, { config });
    const intact = await kernelRules();
    for (const [i, damage] of damages.entries()) {
      const commands = damage(await partsOf(lab, i % 2 ? "ip6" : "ip"));
      await nft(lab, commands);
      await holdsRules(intact, { what: `After "${commands}"` });
      await expectPackets(lab, [["a3", LB, "a1 b1"]]);
    }
    await lab.settle(service("later", { endpoints: ["b2"] }));
    await expectPackets(lab, [["a3", "later", "b2"]]);
  });
}

Deno.test("damage is repaired when it falls among the agent's own changes", async () => {
  await using lab = await startLab(VARIETY, { config });
  const churn = (i) => service("churn", { endpoints: ["a1", "a2", "b1"].slice(i % 3) });
  await lab.settle(churn(0));
  const { table, verdicts, verdictKey } = await partsOf(lab, "ip");
  lab.agent.signal("SIGSTOP");
  await lab.apply(churn(1));
  await nft(lab, `delete element ${table} ${verdicts} { ${verdictKey} }`);
  await nft(lab, FOREIGN_TABLES);
  lab.agent.signal("SIGCONT");
  for (const i of range(6)) await lab.settle(churn(i));
  await matchesRender(lab);
});

Deno.test("other programs' commits cause no reload, and their tables are left as they are", async () => {
  await using lab = await startLab(VARIETY, { config });
  await nft(lab, FOREIGN_TABLES);
  const commits = await commitsDuring(lab, async () => {
    for (const i of range(20)) {
      await nft(lab, `add element inet firewall blocked { 203.0.113.${i + 2} }`);
    }
    await nft(
      lab,
      "add table inet edgeproxy; add chain inet edgeproxy mine; delete table inet edgeproxy",
    );
    // A load large enough to overflow a socket of notifications.
    const many = range(30_000).map((n) => `100.64.${n >> 8}.${n & 0xff}`);
    await nft(lab, `add element inet firewall blocked { ${many} }`);
    await nft(lab, "flush set inet firewall blocked");
    await sleep(1200);
  });
  assert.deepEqual(commits, []);

  const foreign = () =>
    lab.sh("node-a", "nft list table inet firewall; nft list table ip edgeproxy-not");
  const [before, intact] = [await foreign(), await kernelRules()];
  await nft(lab, "delete table ip edgeproxy");
  await holdsRules(intact);
  assert.equal(await foreign(), before);
});

Deno.test("repair keeps the affinity that the kernel still has", async () => {
  await using lab = await startLab(VARIETY, { config });
  const ask = await stickyClients(lab, 12);
  const [chosen, intact] = [await ask("sticky"), await kernelRules()];
  await nft(lab, "flush table ip edgeproxy; flush table ip6 edgeproxy");
  await holdsRules(intact);
  assert.deepEqual(await ask("sticky"), chosen);
});

Deno.test("repair and restart keep the counters that the kernel still has", async () => {
  const options = { config, flags: ["--service-counters"] };
  await using lab = await startLab(VARIETY, options);
  const counted = async () =>
    (await lab.agent.metrics()).match(/^edgeproxy_service_connections_total.*"web".* (\d+)$/m)?.[1];
  await lab.tally("a3", "web", { count: 7 });
  await until(counted, "7");
  const intact = await kernelRules();
  await nft(lab, "flush table ip edgeproxy");
  await holdsRules(intact);
  await lab.agent.start(options);
  await lab.tally("ext", LB, { count: 3, family: 6 });
  await until(counted, "10");
});

Deno.test("flows that began while the rules were missing are swept", async () => {
  await using lab = await startLab(VARIETY, { config });
  // Another program's NAT keeps connection tracking on while edgeproxy's tables are gone.
  await nft(lab, FOREIGN_TABLES);
  using established = lab.open("a3", "web");
  const backend = await established.who();
  lab.agent.signal("SIGSTOP");
  await nft(lab, "delete table ip edgeproxy; delete table ip6 edgeproxy");

  using datagrams = openFlows(lab, fromEveryone(FRONTENDS));
  using open = new DisposableStack();
  const connecting = FAMILIES.map((family) =>
    open.use(lab.open("a3", "web", { family, timeoutMs: 20_000 })).who()
  );
  assert.deepEqual(await datagrams.answers(), ["refused", "timeout"]);
  lab.agent.signal("SIGCONT");

  const isServed = (answers) => answers.every((who) => who === "a1" || who === "b1");
  await until(datagrams.answers, isServed);
  assert.ok(isServed(await Promise.all(connecting)), "a repeated SYN is translated");
  assert.equal(await established.who(), backend);
});
