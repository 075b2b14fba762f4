import assert from "node:assert/strict";
import { both, CLIENTS, expectPackets, EXTERNAL } from "../dataplane/packets/expect.ts";
import { FAMILIES, service, startLab } from "./mod.ts";

const PROTOCOLS = ["tcp", "udp", "sctp"];
const web = (fields) => service("web", { protocols: ["TCP", "UDP", "SCTP"], ...fields });
const dropAt = (hook) =>
  `nft 'table inet firewall {
    chain ${hook} { type filter hook ${hook} priority 0; th dport 8080 drop; }
  }'`;

/** The different fates of every client's packets, in each family and protocol. */
async function fates(lab, target, { clients = CLIENTS, ...options } = {}) {
  const all = clients.flatMap((from) =>
    FAMILIES.flatMap((family) =>
      PROTOCOLS.map((protocol) => lab.fate(from, target, { family, protocol, ...options }))
    )
  );
  return [...new Set(await Promise.all(all))];
}

const isNotDropped = (lab, row, fate) =>
  assert.rejects(expectPackets(lab, [row]), new RegExp(`wanted dropped, got ${fate}`));

Deno.test("a drop by the rules is told from a refusal, and the trace leaves nothing", async () => {
  await using lab = await startLab(web({ endpoints: ["b1"], internalTrafficPolicy: "Local" }));
  const before = await lab.sh("node-a", "nft --stateless list ruleset");
  assert.deepEqual(await fates(lab, "web"), ["dropped"]);
  assert.deepEqual(await fates(lab, "web", { port: 81 }), ["refused"]);
  // The node's own sender of datagrams gets the same error from both.
  await isNotDropped(lab, ["node-a", "web", "dropped", { port: 81 }], "refused");
  assert.equal(await lab.sh("node-a", "nft --stateless list ruleset"), before);
});

Deno.test("a packet to a silent back end is not dropped", async () => {
  await using lab = await startLab(web({ endpoints: ["b1"] }));
  await lab.sh("b1", dropAt("input"));
  assert.equal(await lab.connect("a3", "web", { timeoutMs: 120 }), "timeout");
  assert.deepEqual(await fates(lab, "web"), ["sent on"]);
  await isNotDropped(lab, ["a3", "web", "dropped"], "sent on");

  await lab.settle(web({ endpoints: ["node-a"] }));
  lab.stopEchoes("node-a");
  assert.deepEqual(await fates(lab, "web"), ["delivered"]);
});

Deno.test("a packet that is lost before, beside or after the rules is not dropped", async () => {
  await using lab = await startLab(web({ endpoints: ["b1"] }));
  assert.deepEqual(await fates(lab, EXTERNAL), ["sent on"]);
  await isNotDropped(lab, ["ext", EXTERNAL, "dropped"], "sent on");

  const fromExt = { clients: ["ext"], withinMs: 500 };
  for (const ip of both(EXTERNAL)) await lab.sh("node-a", `ip route add blackhole ${ip}`);
  assert.deepEqual(await fates(lab, EXTERNAL, fromExt), ["lost"]);

  await lab.sh("node-a", dropAt("forward"));
  assert.deepEqual(await fates(lab, "web", { clients: ["ext"] }), ["dropped by table firewall"]);

  await lab.sh("ext", dropAt("output"));
  assert.deepEqual(await fates(lab, "a1", { ...fromExt, port: 8080 }), ["unseen"]);
});
