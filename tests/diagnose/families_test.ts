import assert from "node:assert/strict";
import { FirewallMonitor } from "../../mod/diagnose/firewall/check.ts";
import { forwardingProblems } from "../../mod/diagnose/forwarding.ts";
import { NO_FACTS } from "../../mod/setup/cluster_facts.ts";
import { readHostFacts } from "../../mod/setup/host_facts.ts";
import { CLUSTER_CIDRS, must } from "../lab/mod.ts";
import { FakeHost } from "../setup/stand_in.ts";

const factsOn = (fake) =>
  readHostFacts(fake.settings(`--cluster-cidr=${CLUSTER_CIDRS}`), fake.root);
const familiesOf = (findings) => [...findings].map(({ families }) => families);

Deno.test("forwarding that is off names its family", () => {
  using fake = new FakeHost();
  assert.deepEqual(familiesOf(forwardingProblems(factsOn(fake), NO_FACTS)), [["ip"], ["ip6"]]);
  fake.write("proc/sys/net/ipv4/ip_forward", 1);
  assert.deepEqual(familiesOf(forwardingProblems(factsOn(fake), NO_FACTS)), [["ip6"]]);
});

Deno.test("a chain that drops names its family, unless it drops both", async () => {
  const cases = [
    ["ip", "", ["ip"]],
    ["ip6", "", ["ip6"]],
    ["inet", "", undefined],
    ["inet", "meta nfproto ipv4 accept;", ["ip6"]],
  ];
  for (const [family, rule, wanted] of cases) {
    const chain = `chain c { type filter hook forward priority 0; policy drop; ${rule} }`;
    await must(["nft", `table ${family} wall { ${chain}; }`]);
    const fake = new FakeHost();
    const host = factsOn(fake);
    const { drops } = await new FirewallMonitor().check(host, NO_FACTS)
      .finally(() => fake[Symbol.dispose]());
    await must(["nft", `delete table ${family} wall`]);
    assert.deepEqual(familiesOf(drops.values()), [wanted], chain);
  }
});
