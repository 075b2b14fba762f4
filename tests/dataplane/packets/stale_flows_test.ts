import assert from "node:assert/strict";
import { address, clusterIp, FAMILIES, ports, service, startLab, until } from "../../lab/mod.ts";
import { addDecoy, both, EXPOSED, EXTERNAL, fromEveryone, FRONTENDS, NODE_PORT } from "./expect.ts";
import { openFlows } from "./flows.ts";

const web = (endpoints, spec) => service("web", { endpoints, ...EXPOSED, ...spec });
const isSilence = (answers) => answers.every((who) => who === "refused" || who === "timeout");

async function udpEntries(lab) {
  const listing = await lab.sh("node-a", "for f in ipv4 ipv6; do conntrack -L -p udp -f $f; done");
  return (listing.match(/src=.* dport=\d+/g) ?? []).sort();
}

Deno.test("UDP flows follow their Service, with no conntrack program", async () => {
  await using lab = await startLab(web(["a1"]), { wrapper: ["env", "PATH=/nowhere"] });
  using flows = openFlows(lab, fromEveryone(FRONTENDS));
  assert.deepEqual(await flows.answers(), ["a1"]);
  for (const who of ["b1", "a2"]) {
    await lab.apply(web([who]));
    await until(flows.answers, [who]);
  }
  await lab.apply(web([]));
  await until(flows.answers, ["refused"]);
  await lab.apply(web(["b2"]));
  await until(flows.answers, ["b2"]);
  await lab.remove("web");
  await until(flows.answers, isSilence);
});

Deno.test("a UDP flow follows a changed target port, and ends with a removed address", async () => {
  await using lab = await startLab(web(["a1"]));
  await addDecoy(lab, both(EXTERNAL));
  using inner = lab.open("a3", "web", { protocol: "udp", timeoutMs: 100 });
  using outer = openFlows(lab, fromEveryone([[EXTERNAL]]));
  assert.deepEqual([(await inner.ask()).port, await outer.answers()], [8080, ["a1"]]);
  await lab.apply(web(["a1"], { externalIPs: [] }));
  await until(outer.answers, ["node-b"]);
  await lab.apply(web(["a1"], { ports: ports({ port: 80, targetPort: 8081 }) }));
  await until(async () => (await inner.ask()).port, 8081);
});

Deno.test("a UDP flow that is older than its Service is translated", async () => {
  await using lab = await startLab(service("other", { endpoints: ["a2"] }));
  await addDecoy(lab, [...EXPOSED.ingress, ...EXPOSED.externalIPs]);
  using flows = openFlows(lab, fromEveryone(FRONTENDS));
  assert.deepEqual(await flows.answers(), ["node-b", "refused", "timeout"]);
  await lab.apply(web(["a1"]));
  // Send nothing meanwhile: a decoy's answer that crossed the sweep would start a reversed flow.
  await until(() => udpEntries(lab), []);
  await until(flows.answers, ["a1"]);
});

Deno.test("UDP flows that went stale while the agent was stopped are deleted at start", async () => {
  await using lab = await startLab([web(["a1"]), service("doomed", { endpoints: ["a2"] })]);
  using flows = openFlows(lab, fromEveryone(FRONTENDS));
  using doomed = openFlows(lab, fromEveryone([["doomed"]]));
  assert.deepEqual([await flows.answers(), await doomed.answers()], [["a1"], ["a2"]]);
  await lab.agent.stop();
  await lab.apply(web(["b1"]));
  await lab.remove("doomed");
  await lab.agent.start();
  await until(flows.answers, ["b1"]);
  await until(doomed.answers, isSilence);
});

Deno.test("only stale flows are deleted: not a good one, nor another's on the same port", async () => {
  const dns = service("dns", { endpoints: ["a1"] });
  await using lab = await startLab([web(["a1", "a2"]), dns]);
  for (const ip of ["10.250.0.11", "fd00:250::11"]) {
    for (const port of [80, NODE_PORT]) lab.listen("node-b", ip, port);
  }
  const toWeb = Array(20).fill(["a3", "web"]);
  using flows = openFlows(lab, toWeb);
  using bystanders = openFlows(lab, [
    ["a3", "dns"],
    ["a3", "a1", undefined, { port: 8080 }],
    ["a3", "node-b"],
    ["a3", "node-b", undefined, { port: NODE_PORT }],
  ]);
  assert.deepEqual([await flows.answers(), await bystanders.answers()], [["a1", "a2"], [
    "a1",
    "node-b",
  ]]);

  // Nothing is sent from here on, so an entry that is deleted stays away.
  const isStale = (line) =>
    FAMILIES.some((f) =>
      line.includes(`dst=${clusterIp("web", f)} `) && line.includes(`src=${address("a1", f)} `)
    );
  const before = await udpEntries(lab);
  assert.ok(before.some(isStale));
  await lab.settle(web(["a2", "b1"]));
  await until(() => udpEntries(lab), before.filter((line) => !isStale(line)));
});

Deno.test("a UDP flow stays with a terminating endpoint until it is gone", async () => {
  const draining = { host: "a1", ready: false, serving: true, terminating: true };
  await using lab = await startLab(web(["a1"]));
  using flows = openFlows(lab, fromEveryone(FRONTENDS));
  await flows.answers();
  await lab.settle(web([draining]));
  assert.deepEqual(await flows.answers(), ["a1"]);
  await lab.apply(web(["b1"]));
  await until(flows.answers, ["b1"]);
});

Deno.test("a UDP flow ends when its node address stops serving NodePorts", async () => {
  await using lab = await startLab(web(["a1"]));
  using flows = openFlows(lab, [["ext", "node-a", undefined, { port: NODE_PORT }]]);
  assert.deepEqual(await flows.answers(), ["a1"]);
  lab.agent.writeConfig({ nodePortAddresses: ["192.0.2.0/24", "2001:db8::/64"] });
  await until(flows.answers, ["refused"]);
});

Deno.test("a TCP client with one source port is translated once its Service comes", async () => {
  await using lab = await startLab(service("other", { endpoints: ["a2"] }));
  const attempt = (family) =>
    lab.connect("a3", EXTERNAL, { family, sourcePort: 5060, timeoutMs: 100 });
  using established = lab.open("a3", "other");
  assert.equal(await established.who(), "a2");
  for (const family of FAMILIES) assert.equal(await attempt(family), "timeout");
  await lab.apply(web(["a1"]), service("other", { endpoints: ["b1"] }));
  for (const family of FAMILIES) await until(() => attempt(family), "a1");
  assert.equal(await established.who(), "a2");
});

Deno.test("an SCTP client with one source port leaves a removed pod that never answered", async () => {
  const signal = (host) => web([host], { protocols: ["SCTP"] });
  await using lab = await startLab(signal("a1"));
  // Raise the timeouts, or the entry would expire by itself while the test waits.
  const timeout = "net.netfilter.nf_conntrack_sctp_timeout";
  await lab.sh("node-a", `sysctl -w ${timeout}_closed=600 ${timeout}_cookie_wait=600`);
  const attempt = (family) =>
    lab.connect("a3", "web", { family, protocol: "sctp", sourcePort: 2905 });
  for (const family of FAMILIES) assert.equal(await attempt(family), "a1");
  await lab.apply(signal("b1"));
  for (const family of FAMILIES) await until(() => attempt(family), "b1");
});
