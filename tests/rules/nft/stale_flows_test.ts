import assert from "node:assert/strict";
import { isStale, mayStrandFlows } from "../../../rules/nft/diff/stale_flows.ts";
import { removal, rulesetOf, service, slice, update } from "../model.ts";

const [READY, DRAINING, GONE] = ["10.244.2.1", "10.244.2.2", "10.244.2.3"];
const ports = (fields) => ["udp", "tcp"].map((protocol) => ({ name: "", protocol, ...fields }));
const dns = service("dns", { ports: ports({ port: 53, nodePort: 30_053 }) });
const endpoints = (...all) => slice("dns", all, { ports: ports({ port: 5353 }) });

function flow(protocol, to, from, answered = true) {
  const [[address, port], [replyAddress, replyPort]] = [to, from].map((each) => each.split(":"));
  return { protocol, address, port: +port, replyAddress, replyPort: +replyPort, answered };
}

const FLOWS = {
  "UDP to a current endpoint stays": [flow("udp", "10.96.0.1:53", `${READY}:5353`), false],
  "UDP to an endpoint that still serves stays": [
    flow("udp", "10.96.0.1:53", `${DRAINING}:5353`),
    false,
  ],
  "UDP to an endpoint that has gone is stale": [flow("udp", "10.96.0.1:53", `${GONE}:5353`), true],
  "UDP to an endpoint's former port is stale": [flow("udp", "10.96.0.1:53", `${READY}:53`), true],
  "UDP that was never translated is stale": [flow("udp", "10.96.0.1:53", "10.96.0.1:53"), true],
  "UDP through a NodePort is judged too": [flow("udp", "192.0.2.1:30053", `${GONE}:5353`), true],
  "UDP to that port on another host stays": [flow("udp", "192.0.2.9:30053", `${GONE}:5353`), false],
  "UDP to a deleted Service is stale": [flow("udp", "10.96.0.9:53", `${GONE}:5353`), true],
  "TCP outlives its endpoint": [flow("tcp", "10.96.0.1:53", `${GONE}:5353`), false],
  "TCP that began without the rules and got no answer is stale": [
    flow("tcp", "10.96.0.1:53", "10.96.0.1:53", false),
    true,
  ],
  "TCP that an endpoint never answered is stale once that has gone": [
    flow("tcp", "10.96.0.1:53", `${GONE}:5353`, false),
    true,
  ],
  "TCP that a current endpoint has yet to answer stays": [
    flow("tcp", "10.96.0.1:53", `${READY}:5353`, false),
    false,
  ],
  "TCP that another host answered stays": [flow("tcp", "10.96.0.1:53", "10.96.0.1:53"), false],
};
for (const [name, [flow, want]] of Object.entries(FLOWS)) {
  Deno.test(name, () => {
    const ruleset = rulesetOf([dns, endpoints(READY, { address: DRAINING, state: "terminating" })]);
    assert.equal(isStale(flow, ruleset, new Set(["10.96.0.9 . udp . 53"])), want);
  });
}

Deno.test("only a frontend that comes, goes or loses an endpoint calls for a sweep", () => {
  const ruleset = rulesetOf([endpoints(READY)]);
  const sweeps = (object) => update(ruleset, object).changes.some(mayStrandFlows);
  const changes = [
    dns,
    endpoints(READY, GONE),
    endpoints(READY),
    removal(dns),
    service("tcp-only"),
  ];
  assert.deepEqual(changes.map(sweeps), [true, false, true, true, true]);
});
