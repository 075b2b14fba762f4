import assert from "node:assert/strict";
import { mergeOverrides } from "../../../rules/select/overrides.ts";
import { addressesOf, deadAt, rulesetOf, service, slice } from "../model.ts";

const [A, B, C] = ["10.244.2.1", "10.244.2.2", "10.244.2.3"];

function chosen(endpoints, fields, options) {
  const ruleset = rulesetOf([service("web", fields), slice("web", endpoints)], options);
  return addressesOf(ruleset.find("10.96.0.1", "tcp", 80).selection.backends);
}

const CHOICES = {
  "ready endpoints come before terminating ones": [[A, { address: B, state: "terminating" }], [A]],
  "terminating endpoints serve where none is ready": [
    [{ address: A, state: "unready" }, { address: B, state: "terminating" }],
    [B],
  ],
  "an endpoint listed twice counts once": [[B, A, B], [A, B]],
  "a ready pod wins the address that it shares with a terminating one": [
    [{ address: A, state: "terminating" }, A, B],
    [A, B],
  ],
  "zone hints are followed": [
    [{ address: A, forZones: ["a"] }, { address: B, forZones: ["b"] }],
    [A],
  ],
  "hints are ignored where a ready endpoint has none": [[{ address: A, forZones: ["a"] }, B], [
    A,
    B,
  ]],
  "hints are ignored where none is for this zone": [
    [{ address: A, forZones: ["b"] }, { address: B, forZones: ["c"] }],
    [A, B],
  ],
  "node hints come before zone hints": [
    [
      { address: A, forZones: ["a"], forNodes: ["there"] },
      { address: B, forZones: ["a"], forNodes: ["here"] },
    ],
    [B],
  ],
};
for (const [name, [endpoints, want]] of Object.entries(CHOICES)) {
  Deno.test(name, () => assert.deepEqual(chosen(endpoints), want));
}

Deno.test("under Local, a terminating endpoint here comes before a ready one elsewhere", () => {
  const endpoints = [A, { address: B, node: "here", state: "terminating" }];
  assert.deepEqual(chosen(endpoints, { internalLocal: true }), [B]);
  assert.deepEqual(chosen([A], { internalLocal: true }), []);
});

Deno.test("probes withdraw endpoints, past the hints if need be, but never the last", () => {
  const dead = (...all) => ({ overrides: deadAt(8080, ...all) });
  const hinted = [{ address: A, forZones: ["a"] }, { address: B, forZones: ["b"] }];
  assert.deepEqual(chosen([A, B, C], {}, dead(B)), [A, C]);
  assert.deepEqual(chosen(hinted, {}, dead(A)), [B]);
  assert.deepEqual(chosen([A, B], {}, dead(A, B)), [A, B]);
});

Deno.test("after a reboot this node's pods are unconfirmed, except on the host's network", () => {
  const endpoints = [
    A,
    { address: B, node: "here" },
    { address: "10.244.1.7", node: undefined },
    { address: "192.0.2.1", node: "here" },
  ];
  assert.deepEqual(chosen(endpoints, {}, { rebooted: true }), [A, "192.0.2.1"]);
});

Deno.test("an endpoint is used where an override says its pod is", () => {
  const moved = new Map([[A, { address: C }]]);
  assert.deepEqual(chosen([A, B], {}, { overrides: moved }), [B, C]);
  assert.deepEqual(chosen([A, C], {}, { overrides: moved }), [C]);
  assert.deepEqual(chosen([A, B], {}, { overrides: mergeOverrides([moved, deadAt(8080, C)]) }), [
    B,
  ]);
});
