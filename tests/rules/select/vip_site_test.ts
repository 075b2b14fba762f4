/** With a site label, a VIP prefers the site, and the Service's other addresses do not. */
import assert from "node:assert/strict";
import * as fc from "fast-check";
import { explain, summaryOf } from "../../../rules/diagnose/mod.ts";
import { commandsOf } from "../../../rules/nft/diff/edit.ts";
import { wholeRuleset } from "../../../rules/nft/diff/reconcile.ts";
import { strandingChanges } from "../../../rules/nft/diff/stale_flows.ts";
import { departedTokens } from "../../../rules/nft/render/affinity.ts";
import { Ruleset } from "../../../rules/nft/ruleset.ts";
import { podKey, withOwnBackends } from "../../../rules/select/mod.ts";
import { runs } from "../histories.ts";
import { deadAt, NODE, rulesetOf, service, slice, update } from "../model.ts";

const [VIP, SECOND_VIP, FOREIGN] = ["192.0.2.200", "192.0.2.201", "203.0.113.1"];
const HERE = { address: "10.244.1.1", node: "here" };
const NEXT = { address: "10.244.2.1", node: "next" };
const FAR = { address: "10.244.3.1", node: "far" };
const ALL = [HERE, NEXT, FAR];
const SITE = { siteLabel: "shop", announce: { takesClassless: false, interfaces: [] } };
const host = {
  placements: [{ address: "192.0.2.1", interface: "eth0", lasting: true, ethernetPrefix: 24 }],
};
const MANY_RANGES = Array.from({ length: 9 }, (_, i) => `172.16.${i}.0/24`);

const nodeIn = (key, shop) => ({ ...NODE, key, labels: shop ? { shop } : {} });
const unready = (endpoint) => ({ ...endpoint, state: "unready" });
const podsOn = (node, count, subnet) =>
  Array.from({ length: count }, (_, i) => ({ address: `10.244.${subnet}.${i + 1}`, node }));
const web = (fields) =>
  service("web", { balancer: "lan", loadBalancerIPs: [FOREIGN, VIP], ...fields });

function rulesetWith(fields, endpoints, { shop = "1", settings, overrides } = {}) {
  const objects = [nodeIn("here", shop), nodeIn("next", "1"), web(fields), slice("web", endpoints)];
  return rulesetOf(objects, { host, settings: { ...SITE, ...settings }, overrides });
}
const nodesOf = ({ backends }) => backends.map(({ endpoint }) => endpoint.node ?? "none").join(" ");
const nodesAt = (ruleset, address, port = 80) =>
  nodesOf(ruleset.find(address, "tcp", port).selection);

Deno.test("only a VIP prefers the site", () => {
  const ports = [{ name: "", protocol: "tcp", port: 80, nodePort: 30_000 }];
  const ruleset = rulesetWith({ ports, externalIPs: ["192.0.2.77"] }, ALL);
  assert.equal(nodesAt(ruleset, VIP), "here next");
  for (const [address, port] of [["10.96.0.1"], [FOREIGN], ["192.0.2.77"], ["192.0.2.1", 30_000]]) {
    assert.equal(nodesAt(ruleset, address, port), "here next far", address);
  }
});

Deno.test("a VIP leaves the site only if that has no endpoint, or the Service says so", () => {
  const stays = { settings: { staysOnSite: true } };
  const hinted = (endpoints) => endpoints.map((each) => ({ ...each, forNodes: [each.node] }));
  const held = new Map([[podKey(NEXT), { heldFor: ["default/web"] }]]);
  for (
    const [fields, endpoints, options, want] of [
      [{}, [unready(HERE), FAR], {}, "far"],
      [{}, [{ ...HERE, state: "terminating" }, FAR], {}, "far"],
      [{}, [NEXT, FAR], { overrides: deadAt(8080, NEXT.address) }, "far"],
      [{}, [NEXT, FAR], { overrides: new Map([[podKey(NEXT), { node: "down" }]]) }, "far"],
      [{}, [unready(NEXT), FAR], { overrides: held }, "next"],
      [{}, [{ address: "192.0.2.9", node: undefined }, FAR], {}, "none"],
      [{}, [{ address: "198.18.0.9", node: undefined }, NEXT], {}, "next"],
      [{}, hinted(ALL), {}, "here"],
      [{}, hinted([NEXT, FAR]), {}, "next"],
      [{}, [{ ...NEXT, forZones: ["b"] }, { ...FAR, forZones: ["a"] }], {}, "next"],
      [{}, [FAR], stays, "far"],
      [{}, ALL, { shop: "" }, "here next far"],
      [{}, ALL, { shop: "", ...stays }, "here"],
      [{ prefersClose: true }, [FAR], stays, ""],
      [{ topologyKeys: ["*"] }, ALL, {}, "here next far"],
      [{ topologyKeys: ["kubernetes.io/hostname"] }, ALL, {}, "here"],
      [{ internalLocal: true }, [NEXT, FAR], {}, "next"],
    ]
  ) {
    const says = JSON.stringify([fields, endpoints, options]);
    assert.equal(nodesAt(rulesetWith(fields, endpoints, options), VIP), want, says);
  }
});

Deno.test("under a Local policy, outside clients stay on the node and pods on the site", () => {
  const frontend = rulesetWith({ externalLocal: true }, ALL).find(VIP, "tcp", 80);
  assert.deepEqual([frontend.outsiderSelection, frontend.selection].map(nodesOf), [
    "here",
    "here next",
  ]);
});

Deno.test("a port has one selection for all its VIPs, and none if it has no use for one", () => {
  const selections = (ruleset) => withOwnBackends(ruleset.frontends()).length;
  const loadBalancerIPs = Array.from({ length: 200 }, (_, i) => i + 2)
    .flatMap((i) => [`192.0.2.${i}`, `203.0.113.${i}`]);
  const wide = [...rulesetWith({ loadBalancerIPs }, ALL).frontends()];
  assert.equal(new Set(wide.map(({ selection }) => selection)).size, 2);
  assert.equal(withOwnBackends(wide).length, 3);
  assert.equal(selections(rulesetWith({ loadBalancerIPs: [FOREIGN] }, ALL)), 1);
  for (
    const [fields, settings] of [
      [{}, { announce: undefined }],
      [{}, { siteLabel: undefined }],
      [{ balancer: "classless" }, {}],
    ]
  ) {
    const ruleset = rulesetWith(fields, ALL, { settings });
    assert.equal(selections(ruleset), 1);
    assert.equal(update(ruleset, nodeIn("far", "1")).affected.size, 0);
  }
});

Deno.test("a large Service's VIP has chains of its own", () => {
  const endpoints = [...podsOn("next", 140, 2), ...podsOn("far", 140, 3)];
  for (const fields of [{}, { affinitySeconds: 60 }, { sourceRanges: MANY_RANGES }]) {
    const table = rulesetWith(fields, endpoints).table("ip");
    const rulesFrom = ({ name }) => {
      const { rules, chains = [] } = table.chain(name);
      return JSON.stringify(rules) + chains.map(rulesFrom);
    };
    const rulesFor = (address) => rulesFrom(table.render(`${address} . tcp . 80`).chain);
    assert.match(rulesFor(VIP), /10\.244\.2\./);
    assert.doesNotMatch(rulesFor(VIP), /10\.244\.3\./);
    assert.match(rulesFor(FOREIGN), /10\.244\.3\./);
  }
});

Deno.test("each VIP of a large Service changes its chain when the node joins a site", () => {
  const fields = { loadBalancerIPs: [VIP, SECOND_VIP] };
  const ruleset = rulesetWith(fields, podsOn("next", 140, 2), { shop: "" });
  const added = update(ruleset, nodeIn("here", "1")).edits.flatMap(({ add }) => add);
  assert.deepEqual(
    added.filter(({ value }) => value?.endsWith("-vip")).map(({ key }) => key),
    [VIP, SECOND_VIP].map((address) => `${address} . tcp . 80`),
  );
});

Deno.test("the rules follow labels and endpoints, whatever their history", async () => {
  const count = fc.constantFrom(0, 1, 9, 140);
  const change = fc.oneof(
    fc.tuple(fc.constantFrom("here", "next", "far"), fc.constantFrom("", "1", "2"))
      .map((each) => nodeIn(...each)),
    fc.tuple(count, count, count).map((counts) =>
      slice("web", ALL.flatMap(({ node }, i) => podsOn(node, counts[i], i + 1)))
    ),
    fc.record({
      loadBalancerIPs: fc.shuffledSubarray([VIP, SECOND_VIP, FOREIGN, "203.0.113.2"]),
      sourceRanges: fc.constant(MANY_RANGES),
      externalLocal: fc.constant(true),
      affinitySeconds: fc.constant(60),
    }, { requiredKeys: ["loadBalancerIPs"] }).map(web),
  );
  const render = (ruleset) => JSON.stringify(wholeRuleset(ruleset));
  await fc.assert(
    fc.property(fc.array(change, { minLength: 6 }), (changes) => {
      const ruleset = rulesetWith({}, ALL);
      for (const each of changes) update(ruleset, each);
      assert.equal(render(ruleset), render(new Ruleset(ruleset.state, ruleset.context)));
    }),
    runs(60),
  );
});

Deno.test("when the site has an endpoint again, only the VIP's flows move", () => {
  const ruleset = rulesetWith({ affinitySeconds: 60 }, [FAR]);
  const before = [...ruleset.frontends()];
  const { changes } = update(ruleset, slice("web", [NEXT, FAR]));
  assert.deepEqual(strandingChanges(changes).map(({ after }) => after.address), [VIP]);
  assert.deepEqual(departedTokens(before, [...ruleset.frontends()]), []);
  assert.deepEqual(update(ruleset, nodeIn("other", "1")).edits.flatMap(commandsOf), []);
});

Deno.test("the summary and explain say when a VIP leaves the site", () => {
  const trace = (ruleset) => explain(ruleset, { target: `${VIP}:80`, from: "192.0.2.50" }, {});
  const topology = (ruleset) => trace(ruleset).steps.find(({ topic }) => topic === "topology").text;
  const [near, far] = [rulesetWith({}, [NEXT, FAR]), rulesetWith({}, [FAR])];
  assert.deepEqual([near, far].map((each) => summaryOf(each).offSite), [[], ["default/web"]]);
  assert.deepEqual(summaryOf(rulesetWith({ loadBalancerIPs: [FOREIGN] }, [FAR])).offSite, []);
  assert.deepEqual(trace(near).endpoints.map(({ reason }) => reason), [undefined, "other site"]);
  assert.match(topology(near), /^For a VIP, --site-label says shop, then \*.* this node's shop\.$/);
  assert.match(topology(far), /goes anywhere/);
});
