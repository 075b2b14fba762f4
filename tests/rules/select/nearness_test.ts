import assert from "node:assert/strict";
import { explain, summaryOf } from "../../../rules/diagnose/mod.ts";
import { serviceFromApi } from "../../../rules/model/from_api.ts";
import { commandsOf } from "../../../rules/nft/diff/edit.ts";
import { mayStrandFlows } from "../../../rules/nft/diff/stale_flows.ts";
import { countLocalReady, mergeOverrides, podKey } from "../../../rules/select/mod.ts";
import { addressesOf, deadAt, NODE, rulesetOf, service, slice, update } from "../model.ts";

const [HOST, SHOP, ZONE] = ["kubernetes.io/hostname", "shop", "topology.kubernetes.io/zone"];
const HERE = { address: "10.244.1.1", node: "here" };
const NEXT = { address: "10.244.2.1", node: "next", zone: "b" };
const FAR = { address: "10.244.3.1", node: "far", zone: "a" };
const nodeIn = (key, shop) => ({ ...NODE, key, labels: shop ? { [SHOP]: shop } : {} });
const NODES = [nodeIn("here", "1"), { ...nodeIn("next", "1"), addresses: [], zone: "b" }];
const SITE = { siteLabel: SHOP };

const unready = (endpoint) => ({ ...endpoint, state: "unready" });
const terminating = (endpoint) => ({ ...endpoint, state: "terminating" });
const held = (...all) => new Map(all.map((each) => [podKey(each), { heldFor: ["default/web"] }]));
const dead = (...all) => deadAt(8080, ...addressesOf(all));

function rulesetWith(fields, endpoints, { nodes = NODES, ...options } = {}) {
  const spec = Array.isArray(fields) ? { topologyKeys: fields } : fields;
  return rulesetOf([...nodes, service("web", spec), slice("web", endpoints)], options);
}
const selectionOf = (ruleset) => ruleset.find("10.96.0.1", "tcp", 80).selection;
const nodesChosen = (...args) =>
  selectionOf(rulesetWith(...args)).backends.map(({ endpoint }) => endpoint.node).join(" ");

Deno.test("the first key with a usable endpoint wins", () => {
  const ALL = [HERE, NEXT, FAR];
  for (
    const [keys, endpoints, want, overrides] of [
      [[HOST, SHOP, "*"], ALL, "here"],
      [[HOST, SHOP, "*"], [unready(HERE), NEXT, FAR], "next"],
      [[HOST, SHOP, "*"], [FAR], "far"],
      [[SHOP], ALL, "here next"],
      [[SHOP], [FAR], ""],
      [["*"], ALL, "here next far"],
      [[ZONE], ALL, "here far"],
      [["unset", "constructor", SHOP], ALL, "here next"],
      [["unset"], ALL, ""],
      [[SHOP, "*"], [terminating(HERE), FAR], "far"],
      [[SHOP, "*"], [terminating(HERE), terminating(FAR)], "here"],
      [[SHOP], [terminating(HERE), FAR], "here"],
      [[HOST, SHOP, "*"], ALL, "next", dead(HERE)],
      [[HOST, SHOP, "*"], ALL, "far", dead(HERE, NEXT)],
      [[HOST, SHOP, "*"], ALL, "here", dead(...ALL)],
      [[SHOP], ALL, "here next", dead(HERE, NEXT)],
    ]
  ) {
    const says = JSON.stringify([keys, endpoints, [...overrides ?? []]]);
    assert.equal(nodesChosen(keys, endpoints, { overrides }), want, says);
  }
});

Deno.test("where all are dead, one that may only be behind a network policy is the last resort", () => {
  const neverAnswered = new Map([[NEXT.address, {
    deadPorts: [8080],
    isDead: true,
    neverAnswered: true,
  }]]);
  const overrides = mergeOverrides([dead(HERE), neverAnswered]);
  assert.equal(nodesChosen([HOST, SHOP], [HERE, NEXT], { overrides }), "next");
});

Deno.test("PreferClose means the site only with a site label, and the annotation outranks it", () => {
  const close = { prefersClose: true };
  const [stays, unlabelled] = [{ ...SITE, staysOnSite: true }, [nodeIn("here"), nodeIn("next")]];
  for (
    const [fields, endpoints, options, want] of [
      [close, [HERE, NEXT, FAR], {}, "here next far"],
      [close, [HERE, NEXT, FAR], { settings: SITE }, "here next"],
      [close, [FAR], { settings: SITE }, "far"],
      [close, [FAR], { settings: stays }, ""],
      [{}, [HERE, FAR], { settings: stays }, "here far"],
      [{ ...close, topologyKeys: ["*"] }, [HERE, FAR], { settings: stays }, "here far"],
      [close, [HERE, NEXT], { settings: SITE, nodes: unlabelled }, "here next"],
      [close, [HERE, NEXT], { settings: stays, nodes: unlabelled }, "here"],
    ]
  ) assert.equal(nodesChosen(fields, endpoints, options), want, JSON.stringify([fields, options]));
});

Deno.test("a Local policy keeps its meaning under topology keys", () => {
  assert.equal(nodesChosen({ topologyKeys: [SHOP, "*"], internalLocal: true }, [NEXT, FAR]), "");
  assert.equal(nodesChosen({ topologyKeys: ["unset"], internalLocal: true }, [HERE]), "here");
});

Deno.test("a hold counts only where the Service would have no endpoint, or leave the site", () => {
  for (
    const [fields, endpoints, want, settings] of [
      [{}, [unready(HERE), unready(NEXT)], "here next"],
      [{}, [unready(HERE), NEXT], "next"],
      [{}, [unready(HERE), terminating(NEXT)], "next"],
      [{}, [unready(HERE), FAR], "far", SITE],
      [{ prefersClose: true }, [unready(HERE), FAR], "here", SITE],
      [[SHOP, "*"], [unready(NEXT), FAR], "next"],
      [[SHOP, "*"], [unready(HERE), NEXT, FAR], "next"],
      [[HOST, SHOP, "*"], [unready(HERE), NEXT], "next"],
      [[HOST, "*"], [unready(HERE), NEXT], "next", SITE],
      [[HOST, "*"], [unready(HERE), NEXT, FAR], "here", SITE],
      [[SHOP], [unready(FAR)], ""],
      [{ internalLocal: true }, [unready(HERE), NEXT], "here"],
    ]
  ) {
    const overrides = held(HERE, NEXT, FAR);
    const says = JSON.stringify([fields, endpoints]);
    assert.equal(nodesChosen(fields, endpoints, { overrides, settings }), want, says);
  }
});

Deno.test("a held pod replaces dead ones, and is itself no last resort", () => {
  const overrides = mergeOverrides([held(HERE), dead(FAR)]);
  assert.equal(nodesChosen({}, [unready(HERE), FAR], { overrides }), "here");
  const sick = mergeOverrides([
    held(HERE),
    new Map([[HERE.address, { asHeld: { deadPorts: [8080] } }]]),
  ]);
  assert.equal(nodesChosen({}, [unready(HERE)], { overrides: sick }), "");
});

Deno.test("a hold is for one Service, and counts for its health check port", () => {
  const candidates = (overrides) =>
    rulesetWith({}, [unready(HERE)], { overrides }).candidates("default/web", "ip");
  assert.equal(countLocalReady(candidates(held(HERE))), 1);
  assert.equal(
    countLocalReady(candidates(new Map([[HERE.address, { heldFor: ["default/db"] }]]))),
    0,
  );
});

Deno.test("a pod that does not listen yet draws no load balancer to its node", () => {
  const overrides = new Map([[HERE.address, { silentPorts: [8080], isSilent: true }]]);
  assert.equal(
    countLocalReady(rulesetWith({}, [HERE], { overrides }).candidates("default/web", "ip")),
    0,
  );
});

Deno.test("two pods listed at one address are each served where they are", () => {
  const [old, fresh] = [{ ...HERE, uid: "old" }, { ...HERE, uid: "fresh" }];
  const at = (override) => {
    const overrides = new Map([[podKey(old), override]]);
    return addressesOf(selectionOf(rulesetWith({}, [old, fresh], { overrides })).backends);
  };
  assert.deepEqual(at({ address: "10.244.1.9" }), [HERE.address, "10.244.1.9"]);
  assert.deepEqual(at({ unconfirmed: "address taken" }), [HERE.address]);
});

Deno.test("a change at another site edits nothing and strands no flow; a Node's label does", () => {
  const ruleset = rulesetWith([SHOP, "*"], [HERE, FAR]);
  const elsewhere = update(ruleset, slice("web", [HERE, { ...FAR, address: "10.244.3.2" }]));
  assert.deepEqual(elsewhere.edits.flatMap(commandsOf), []);
  assert.ok(!elsewhere.changes.some(mayStrandFlows));
  update(ruleset, nodeIn("far", "1"));
  assert.deepEqual(addressesOf(selectionOf(ruleset).backends), [HERE.address, "10.244.3.2"]);
});

Deno.test("explain and the summary give each reason", () => {
  const trace = (ruleset) => explain(ruleset, { target: "default/web", from: "node" }, {});
  const step = (ruleset, wanted) => trace(ruleset).steps.find(({ topic }) => topic === wanted).text;

  const near = rulesetWith([HOST, SHOP, "*"], [HERE, NEXT, FAR]);
  assert.deepEqual(trace(near).endpoints.map(({ reason }) => reason), [
    undefined,
    "other node",
    "other site",
  ]);
  assert.match(step(near, "topology"), /topology-keys says .*, then shop, then \*.*hostname\.$/);
  assert.deepEqual(summaryOf(rulesetWith([SHOP, "*"], [FAR])).offSite, ["default/web"]);
  assert.match(trace(rulesetWith([SHOP], [FAR])).fix, /end its topology keys with \*/);

  const overrides = new Map([[HERE.address, { heldFor: ["default/web"], address: "10.244.1.9" }]]);
  const outage = rulesetWith({}, [unready(HERE)], { overrides });
  assert.match(step(outage, "overrides"), /marked 10.244.1.9 .* 10.244.1.1 -> 10.244.1.9/);
  assert.deepEqual(summaryOf(outage).held, [{ service: "default/web", endpoints: ["10.244.1.9"] }]);
});

Deno.test("the annotation is read as people type it, and a bad one is named and ignored", () => {
  const read = (text) =>
    serviceFromApi({
      metadata: { name: "web", annotations: { "edgeproxy/topology-keys": text } },
      spec: { clusterIP: "10.96.0.1" },
    });
  for (const text of ["a.b/c,d,*", " a.b/c , d,\t*\n", "a.b/c,\r\nd,\u00a0*"]) {
    assert.deepEqual(read(text).topologyKeys, ["a.b/c", "d", "*"]);
  }
  for (
    const [text, cause] of [
      ["", /is empty/],
      ["shop,", /comma too many/],
      ["*,shop", /\* is not last/],
      ["shop=1", /"shop=1" is not a label's key/],
      ["shop zone", /not a label's key/],
      ["A.b/c", /not a label's key/],
      ["a/b/c", /not a label's key/],
      ["x".repeat(64), /not a label's key/],
      ["a,".repeat(100_000), /over 16 keys/],
    ]
  ) {
    assert.equal(read(text).topologyKeys, undefined);
    assert.match(read(text).flaws[0], cause);
  }
});
