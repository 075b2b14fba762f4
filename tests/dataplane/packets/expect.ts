/** Tables of packets, and the addresses that the packet tests share. */
import assert from "node:assert/strict";
import { address, FAMILIES, podGateway } from "../../lab/mod.ts";

export const CLIENTS = ["a3", "node-a", "ext"];
export const ALL_PROTOCOLS = ["TCP", "UDP", "SCTP"];
export const NODE_PORT = 30080;
export const VIA_NODE_PORT = { port: NODE_PORT };
export const LB = { 4: "192.0.2.1", 6: "2001:db8::1" };
export const EXTERNAL = { 4: "192.0.2.2", 6: "2001:db8::2" };
export const both = Object.values;

/** The fields of a Service that can be reached in every way. */
export const EXPOSED = { nodePort: NODE_PORT, ingress: both(LB), externalIPs: both(EXTERNAL) };
export const OUTER_FRONTENDS = [["node-a", VIA_NODE_PORT], [LB, {}], [EXTERNAL, {}]];
export const FRONTENDS = [["web", {}], ...OUTER_FRONTENDS];

/** The source of a masqueraded packet is node-a's address on the route to the endpoint. */
export const UPLINK = { 4: address("node-a", 4), 6: address("node-a", 6) };
export const GATEWAY = { 4: podGateway("node-a", 4), 6: podGateway("node-a", 6) };

/** If one of two endpoints answers wrongly, this many samples miss it once in 65,536 times. */
const SAMPLES = 16;
const MAX_SAMPLES = 500;

function paths({ families = FAMILIES, protocols = ["tcp", "udp"] }) {
  return families.flatMap((family) =>
    protocols.map((protocol) => ({ family, protocol: protocol.toLowerCase() }))
  );
}

async function checkPath(lab, [from, target, want, { seenAs, ...given } = {}], path) {
  const options = { ...given, ...path, source: given.source?.[path.family] };
  const what = `${from} to ${JSON.stringify(target)} ${JSON.stringify(options)}`;
  if (want === "dropped") {
    const fate = await lab.fate(from, target, options);
    return assert.ok(fate === "dropped", `${what}: wanted dropped, got ${fate}`);
  }
  const wanted = want.split(" ");
  const unseen = new Set(wanted);
  const least = want === "refused" ? 1 : path.protocol === "sctp" ? 4 : SAMPLES;
  for (let i = 0; i < least || unseen.size; i++) {
    assert.ok(i < MAX_SAMPLES, `${what}: never reached ${[...unseen]}`);
    const { who, source } = await lab.probe(from, target, options);
    assert.ok(wanted.includes(who), `${what}: wanted ${want}, got ${who}`);
    unseen.delete(who);
    if (!seenAs) continue;
    const wantedSource = seenAs[path.family] ?? address(seenAs, path.family);
    assert.equal(source, wantedSource, `${what}: ${who} saw ${source}, not ${wantedSource}`);
  }
}

/**
 * Each row is `[from, target, want, options]`, tried at once in both families over TCP and UDP.
 * `want` is "refused", "dropped", or all the hosts that answer. `seenAs` is the source they see.
 * "Dropped" means by edgeproxy's rules, as the kernel's trace shows.
 */
export async function expectPackets(lab, rows, scope = {}) {
  const results = await Promise.allSettled(
    rows.flatMap((row) => paths(scope).map((path) => checkPath(lab, row, path))),
  );
  const failures = results.filter(({ reason }) => reason).map(({ reason }) => reason.message);
  assert.ok(results.length > 0);
  if (failures.length) assert.fail(`${failures.join("\n")}\n${lab.agent.log()}`);
}

/** Rows from each kind of client to each of `frontends`. */
export function fromEveryone(frontends, want, options) {
  return CLIENTS.flatMap((from) =>
    frontends.map(([target, via]) => [from, target, want, { ...via, ...options }])
  );
}

/** node-b answers on these addresses, so that a packet left alone differs from one dropped. */
export async function addDecoy(lab, ips, port = 80) {
  await lab.addAddresses("node-b", ips);
  for (const ip of ips) lab.listen("node-b", ip, port);
}

/** Gives `ext` 65,000 addresses. The result names the nth in each family. */
export async function manyClients(lab) {
  await lab.addAddresses("ext", ["198.18.0.0/16", "fd00:18::/64"]);
  return (n) => ({
    4: `198.18.${(n + 1) >> 8}.${(n + 1) & 0xff}`,
    6: `fd00:18::${(n + 1).toString(16)}`,
  });
}

export const range = (length) => Array.from({ length }, (_, i) => i);
