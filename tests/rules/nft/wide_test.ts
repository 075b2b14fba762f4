/**
 * A Service's rules grow with the sum of its addresses and endpoints, and not with their product.
 */
import assert from "node:assert/strict";
import { commandsOf } from "../../../rules/nft/diff/edit.ts";
import { wholeRuleset } from "../../../rules/nft/diff/reconcile.ts";
import { objectsIn } from "../../../rules/nft/json.ts";
import { rulesetOf, service, slice, update } from "../model.ts";

const series = (count, prefix) =>
  Array.from({ length: count }, (_, i) => `${prefix}.${i >> 8}.${i & 255}`);
const pods = (count) =>
  slice("web", series(count, "10.244").map((address) => ({ address, node: "here" })));
const web = (addresses, fields) =>
  service("web", { loadBalancerIPs: series(addresses, "203.0"), ...fields });
const sizeOf = (objects) => objectsIn(wholeRuleset(rulesetOf(objects)));

const KINDS = {
  plain: {},
  sticky: { affinitySeconds: 60 },
  "Local": { externalLocal: true },
  "guarded": { sourceRanges: series(50, "172.16").map((each) => `${each}/32`) },
};

for (const [kind, fields] of Object.entries(KINDS)) {
  Deno.test(`a ${kind} Service's rules grow with its addresses plus its endpoints`, () => {
    for (const [addresses, endpoints] of [[200, 400], [400, 100], [400, 8], [40, 128]]) {
      const size = sizeOf([web(addresses, fields), pods(endpoints)]) - sizeOf([]);
      assert.ok(size < addresses + 4 * endpoints + 300, `${size} for ${addresses} × ${endpoints}`);
    }
  });
}

Deno.test("a change to a large Service touches none of its addresses, and few of its rules", () => {
  for (const [fields, most] of [[KINDS.plain, 2], [KINDS.sticky, 20]]) {
    const ruleset = rulesetOf([web(200, fields), pods(400)]);
    const commands = update(ruleset, pods(399)).edits.flatMap(commandsOf);
    const sets = commands.flatMap((each) => (each.add ?? each.delete)?.element?.name ?? []);
    assert.deepEqual(sets, ["hairpins"]);
    assert.ok(commands.filter(({ add }) => add?.rule).length <= most);
  }
});

Deno.test("Services that claim one cluster IP do not share a chain", () => {
  const other = service("other", { loadBalancerIPs: ["198.51.100.9"], created: 1 });
  const theirs = slice("other", series(200, "10.245"));
  const table = rulesetOf([web(1), pods(200), other, theirs]).table("ip");
  const rulesFor = (address) => {
    const [{ name }] = table.chain(table.render(`${address} . tcp . 80`).chain.name).chains;
    return JSON.stringify(table.chain(name).rules);
  };
  assert.doesNotMatch(rulesFor("203.0.0.0"), /10\.245\./);
  assert.doesNotMatch(rulesFor("198.51.100.9"), /10\.244\./);
});
