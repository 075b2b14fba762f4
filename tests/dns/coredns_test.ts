/** Asks the agent and a real CoreDNS the same questions about random Services. */
import assert from "node:assert/strict";
import * as fc from "fast-check";
import { reverseNameOf } from "../../rules/dns/mod.ts";
import {
  address,
  clusterIp,
  service,
  sharedApiServer,
  slice,
  startLab,
  until,
} from "../lab/mod.ts";
import { SEED } from "../rules/histories.ts";
import { startCoreDns } from "./coredns.ts";
import {
  alias,
  answeredBy,
  askDns,
  dig,
  DnsClient,
  dnsService,
  IN_TIME,
  withResolvConf,
  ZONE,
} from "./harness.ts";

const api = await sharedApiServer();
const [SERVICES, NAMESPACES] = [60, ["default", "kube-public"]];
/** TXT is left out, since CoreDNS 1.8 never says NXDOMAIN to it. HTTPS stands for the other types. */
const TYPES = ["A", "AAAA", "SRV", "CNAME", "UNKNOWN_65"];
const PORTS = [["http", "TCP", 80], ["dns", "UDP", 53], ["dns-tcp", "TCP", 53], [
  "diameter",
  "SCTP",
  3868,
]]
  .map(([name, protocol, port]) => ({ name, protocol, port }));

const shapes = fc.record({
  kind: fc.constantFrom("ordinary", "headless", "headless", "alias"),
  families: fc.constantFrom([4], [6], [4, 6]),
  ports: fc.oneof(fc.subarray(PORTS), fc.constant([{ name: "", protocol: "TCP", port: 80 }])),
  publishesUnready: fc.boolean(),
  target: fc.nat(SERVICES),
  members: fc.array(
    fc.record({
      hostname: fc.constantFrom(undefined, "m-0", "m-1", "m-2"),
      state: fc.constantFrom("ready", "ready", "unready", "terminating"),
    }),
    { maxLength: 5 },
  ),
});

const namespaceOf = (n) => NAMESPACES[n % 2];
const nameOf = (n) => `s${n}.${namespaceOf(n)}.svc.cluster.local`;
const podAt = (n, i) => ({ 4: `10.244.${100 + n}.${i + 1}`, 6: `fd00:244:0:${100 + n}::${i + 1}` });

/** The Service, and its slices as the controller would write them. */
function objectsOf({ kind, families, ports, publishesUnready, target, members }, n) {
  const [name, metadata] = [`s${n}`, { namespace: namespaceOf(n) }];
  if (kind === "alias") {
    const externalName = target % 7 ? nameOf(target) : target % 2 ? "192.0.2.1" : "bank.example.";
    return { ...alias(name, externalName), metadata: { name, ...metadata } };
  }
  const isHeadless = kind === "headless";
  const listed = ports.length || isHeadless ? ports : [PORTS[0]];
  const endpoints = members.map(({ hostname, state }, i) => ({
    host: podAt(n, i),
    hostname,
    ready: publishesUnready || state === "ready",
    serving: state !== "unready",
    terminating: state === "terminating",
  }));
  const labels = {
    "kubernetes.io/service-name": name,
    ...isHeadless && { "service.kubernetes.io/headless": "" },
  };
  const targets = listed.map((each) => ({ ...each, port: each.port + 8000 }));
  return [
    service(name, {
      metadata,
      families,
      ports: listed,
      publishNotReadyAddresses: publishesUnready,
      ...isHeadless ? { clusterIP: "None" } : { ipFamilies: families.map((each) => `IPv${each}`) },
    }),
    families.map((family) =>
      slice(name, endpoints, { family, ports: targets, metadata: { ...metadata, labels } })
    ),
  ];
}

function questionsAbout({ kind, members }, n) {
  const pods = members.flatMap((_, i) => Object.values(podAt(n, i)));
  // CoreDNS 1.8 gives an ExternalName's CNAME for any name below it too. Later releases do not.
  const prefixes = kind === "alias" ? [] : [
    ...["m-0", "m-1", "m-2", "nobody", "_tcp", "a.b.c", "_http._udp", "m-0._tcp"],
    ...pods.map((each) => each.replace(/[.:]/g, "-")),
    ...PORTS.map(({ name, protocol }) => `_${name}._${protocol.toLowerCase()}`),
  ];
  const names = [
    nameOf(n),
    nameOf(n).toUpperCase(),
    ...prefixes.map((each) => `${each}.${nameOf(n)}`),
  ];
  const addresses = [...pods, clusterIp(`s${n}`), clusterIp(`s${n}`, 6)];
  return [
    ...names.flatMap((name) => TYPES.map((type) => [name, type])),
    ...addresses.map((each) => [reverseNameOf(each), "PTR"]),
  ];
}

const ABOUT_THE_ZONE = [
  ...["svc", "pod", "default.svc", "nowhere.svc", "nothing.default.svc", "s0.nowhere.svc", "other"],
  ...["default.pod", "10-244-7-7.default.pod", "fd00--7.default.pod", "no-address.default.pod"],
  ...[`s0.${ZONE}.default.svc`, `s0.${ZONE}`, "s0.default"],
].flatMap((name) => ["A", "AAAA"].map((type) => [`${name}.cluster.local`, type]))
  .concat([["cluster.local", "A"], ["cluster.local", "SOA"]]);

/** Leaves out only the order of the records, their letter case, and the SOA's serial number. */
function essenceOf({ rcode, flag_aa, answers, authorities, additionals }) {
  const lines = (records) =>
    records.map(({ name, type, ttl, data }) =>
      JSON.stringify([name, type, ttl, type === "SOA" ? { ...data, serial: 0 } : data])
        .toLowerCase()
    ).sort();
  return {
    rcode,
    flag_aa,
    answers: lines(answers),
    authorities: lines(authorities),
    additionals: lines(additionals),
  };
}

Deno.test("the answers agree with those of CoreDNS", async () => {
  const samples = await fc.sample(shapes, { seed: SEED, numRuns: SERVICES });
  const objects = [samples.map(objectsOf), service("web"), dnsService([])];
  await using lab = await startLab(objects, { api, start: false });
  await lab.agent.start({ wrapper: withResolvConf(lab) });
  await using _coreDns = await startCoreDns(lab, "a2");
  await answeredBy("agent");

  using ours = new DnsClient({ tcp: true });
  const seen = new Set();
  const differences = [];
  for (const [name, type] of [...samples.flatMap(questionsAbout), ...ABOUT_THE_ZONE]) {
    const theirs = await askDns(name, type, { to: address("a2"), tcp: true });
    const [got, want] = [await ours.ask(name, type), theirs].map(essenceOf);
    for (const field of Object.keys(want).filter((each) => `${got[each]}` !== `${want[each]}`)) {
      differences.push(`${name} ${type}, ${field}: ${got[field]}, and not ${want[field]}`);
    }
    seen.add(`${type} ${want.answers.length ? "records" : want.rcode}`);
  }
  assert.equal(differences.length, 0, differences.slice(0, 40).join("\n"));
  for (
    const kind of [
      "A records",
      "AAAA records",
      "SRV records",
      "PTR records",
      "CNAME records",
      "A NXDOMAIN",
      "A NOERROR",
    ]
  ) {
    assert.ok(seen.has(kind), kind);
  }
});

Deno.test("a real CoreDNS is left alone, replaced when it hangs, and given its queries back", async () => {
  await using lab = await startLab([service("web"), dnsService(["b2"])], { api, start: false });
  const plugins = ["hosts {\n192.0.2.53 stub.example\nfallthrough\n}"];
  await using coreDns = await startCoreDns(lab, "b2", { plugins });
  await lab.agent.start({ wrapper: withResolvConf(lab) });
  const stub = () => dig("stub.example", "A", { timeoutMs: 300 });
  assert.equal(await dig("stub.example"), "192.0.2.53");
  Deno.kill(coreDns.pid, "SIGSTOP");
  await until(stub, "SERVFAIL", IN_TIME);
  await answeredBy("agent");
  Deno.kill(coreDns.pid, "SIGCONT");
  await until(stub, "192.0.2.53", IN_TIME);
});
