/** Traffic stays on the site: real packets, and a real API server with kube-proxy's rights. */
import assert from "node:assert/strict";
import { range } from "../dataplane/packets/expect.ts";
import { ask, command } from "../diagnose/helpers.ts";
import {
  address,
  clusterIp,
  node,
  service,
  sharedApiServer,
  sleep,
  slice,
  startLab,
  until,
} from "../lab/mod.ts";
import { anotherBoot } from "../state/reboot.ts";
import {
  countSent,
  hasSaved,
  ON_SITE,
  reaches,
  SHOP,
  shops,
  slices,
  topology,
  UNREADY,
  uplinkOf,
} from "./shop.ts";

const api = await sharedApiServer();
const web = (keys, endpoints, spec) =>
  service("web", { endpoints, metadata: topology(keys), ...spec });
const rules = (lab) => lab.sh("node-a", "nft list ruleset");
const FAR = { host: "b2", nodeName: "far-away" };

Deno.test("topology keys need no flag, and follow the Nodes' labels", async () => {
  await using lab = await startLab([shops("1", "2"), web(`${SHOP},*`, ["a1", "b1"])], { api });
  for (const family of [4, 6]) assert.deepEqual(await lab.reached("a3", "web", { family }), ["a1"]);
  await lab.apply(slices("web", [{ host: "a1", ...UNREADY }, "b1"]));
  await reaches(lab, "web", ["b1"]);
  assert.equal(await lab.agent.metric("edgeproxy_services_off_site"), 1);
  await lab.apply(web(SHOP));
  await reaches(lab, "web", ["refused"]);
  assert.match((await command(lab, ["explain", "default/web"])).text, /unused: other site/);
  await lab.apply(shops("1", "1"));
  await reaches(lab, "web", ["b1"]);
  await lab.apply(shops("3", "1"));
  await reaches(lab, "web", ["refused"]);
});

Deno.test("annotating a Service under traffic fails nothing while its Nodes are listed", async () => {
  await using lab = await startLab([shops("1", "1"), service("web", { endpoints: ["b1", FAR] })], {
    api,
  });
  await lab.unbroken("a3", "web", async () => {
    await lab.settle(web(SHOP));
    await lab.settle(service("web"));
    await lab.settle(web(`topology.kubernetes.io/zone,${SHOP}`));
    await lab.agent.start();
  }, { everyMs: 0 });
  assert.deepEqual(await lab.reached("a3", "web"), ["b1"]);
  const render = await lab.agent.run(["render", ...lab.agent.args]);
  assert.ok(render.stdout.includes(address("b1")) && !render.stdout.includes(address("b2")));
});

Deno.test("PreferClose means the site, which is still known after a reboot offline", async () => {
  const close = service("web", { endpoints: ["b1", FAR], trafficDistribution: "PreferSameZone" });
  await using lab = await startLab([shops("1", "1"), close], { api, flags: [ON_SITE] });
  assert.deepEqual(await lab.reached("a3", "web"), ["b1"]);
  assert.match(
    (await command(lab, ["status"])).text,
    /Site example.com\/shop=1: node-a and node-b/,
  );
  await hasSaved(lab.agent, /node-b.*"labels"/);

  await using uplink = uplinkOf(api);
  await lab.reboot();
  await uplink.cut([]);
  await lab.agent.start({ flags: [ON_SITE], wrapper: anotherBoot(lab) });
  assert.deepEqual(await lab.reached("a3", "web"), ["b1"]);
  await lab.unbroken("a3", "web", () => uplink.restore([lab.agent]));

  await lab.apply(slices("web", [FAR]));
  await reaches(lab, "web", ["b2"]);
  await lab.agent.start({ flags: [ON_SITE, "--stay-on-site"] });
  await reaches(lab, "web", ["refused"]);
});

Deno.test("outsiders under Local are served where the keys leave pods nothing", async () => {
  const spec = { nodePort: 30080, externalTrafficPolicy: "Local" };
  await using lab = await startLab([shops("1", "1"), web("unset", ["a1", "b1"], spec)], { api });
  assert.deepEqual(await lab.reached("ext", "node-a", { port: 30080 }), ["a1"]);
  assert.equal(await lab.connect("a3", "node-a", { port: 30080 }), "refused");
  assert.equal(await lab.connect("a3", "web"), "refused");
});

Deno.test("a bad annotation gets an Event, and is ignored", async () => {
  await using lab = await startLab([shops("1", "2"), web(`*,${SHOP}`, ["a1", "b1"])], { api });
  assert.deepEqual(await lab.reached("a3", "web"), ["a1", "b1"]);
  const events = async () => JSON.stringify(await api.call("GET", "/api/v1/events"));
  await until(events, /topology-keys is ignored, as \* is not last/);
});

Deno.test("a node pays nothing for other sites: no rule, commit, write, probe or Node", async () => {
  const fleet = (version) =>
    range(300).map((n) => ({
      host: `10.${100 + version}.${n >> 8}.${n & 255}`,
      nodeName: `n${n}`,
    }));
  const others = range(5).map((n) =>
    node(`n${n}`, { addresses: [], podCIDRs: [], labels: { [SHOP]: "9" } })
  );
  const spec = { families: [4] };
  await using lab = await startLab([
    shops("1", "1"),
    others,
    web(`${SHOP},*`, ["b1", ...fleet(0)], spec),
  ], {
    api,
    start: false,
  });
  const probes = await countSent(lab, "10.100.0.0/14", address("b1"));
  await lab.agent.start({ flags: [ON_SITE, "--offline-probes"] });
  await until(probes, ([, near]) => near > 0);
  await hasSaved(lab.agent, /10\.100\./);
  assert.doesNotMatch(await lab.sh("node-a", "nft list table ip edgeproxy"), /10\.100\./);
  assert.deepEqual((await ask(lab, { command: "status" })).site.nodes, ["node-a", "node-b"]);
  assert.doesNotMatch(
    Deno.readTextFileSync(`${lab.agent.stateDirectory}/state`),
    /"Node","key":"n\d/,
  );
  assert.match((await command(lab, ["services", "web"])).text, /300 unused on other sites/);

  const costs = async () => [
    await lab.agent.metric("kubeproxy_sync_proxy_rules_duration_seconds_count"),
    await lab.sh("node-a", "nft --handle --stateless list table ip edgeproxy"),
    Deno.statSync(`${lab.agent.stateDirectory}/state`).size,
  ];
  const received = () => lab.agent.metric("kubeproxy_sync_proxy_rules_endpoint_changes_total");
  const [before, receivedBefore] = [await costs(), await received()];
  await lab.apply(slice("web", ["b1", ...fleet(1)]));
  await until(received, receivedBefore + 1);
  await sleep(2500);
  assert.deepEqual(await costs(), before);

  await using uplink = uplinkOf(api);
  await uplink.cut([lab.agent]);
  await hasSaved(lab.agent, /10\.101\./);
  const [, near] = await probes();
  assert.equal((await until(probes, ([, now]) => now > near))[0], 0);
});

Deno.test("offline, dead tiers fall back in turn, and come back", async () => {
  const keys = `kubernetes.io/hostname,${SHOP},*`;
  await using lab = await startLab([shops("1", "1"), web(keys, ["a1", "b1", FAR])], {
    api,
    start: false,
  });
  const probes = await countSent(lab, address("a1"), address("b1"));
  await lab.agent.start({ flags: ["--offline-probes"] });
  assert.equal((await until(probes, ([inUse]) => inUse > 1))[1], 0);

  await using uplink = uplinkOf(api);
  await uplink.cut([lab.agent]);
  // The site's tier dies while it is unused, so it never gets to answer a probe.
  lab.stopEchoes("b1");
  lab.stopEchoes("a1");
  await reaches(lab, "web", ["b2"]);
  lab.startEchoes("b1");
  await reaches(lab, "web", ["b1"]);
  lab.startEchoes("a1");
  await reaches(lab, "web", ["a1"]);
});

Deno.test("the API server applies --service-selector, and a change of labels is followed", async () => {
  const labelled = (name, shop) =>
    service(name, { endpoints: ["a1"] }).map((each) => {
      each.metadata.labels = { ...each.metadata.labels, [SHOP]: shop };
      return each;
    });
  const objects = [labelled("mine", "1"), labelled("shared", "all"), labelled("theirs", "2")];
  await using lab = await startLab(objects, {
    api,
    flags: [`--service-selector=${SHOP} in (1, all)`],
  });
  const known = async () =>
    (await ask(lab, { command: "services" })).services.map(({ name }) => name);
  assert.deepEqual(await known(), ["default/mine", "default/shared"]);
  assert.equal(await lab.connect("a3", "mine"), "a1");
  await until(() => lab.agent.log(), /leaves out the Service default\/kubernetes/);
  await hasSaved(lab.agent, (text) => text && !text.includes("theirs"));
  await lab.apply(labelled("mine", "2"), labelled("theirs", "1"));
  await until(known, ["default/shared", "default/theirs"]);
  await reaches(lab, "theirs", ["a1"]);
  assert.doesNotMatch(await rules(lab), new RegExp(`${clusterIp("mine")}\\b`));
});

Deno.test("manifests have topology too, and their probes withdraw what never answered", async () => {
  const objects = [shops(1, 1), web(SHOP, ["a1", "b1", FAR])];
  await using lab = await startLab(objects, { start: false });
  lab.stopEchoes("b1");
  await lab.agent.start({ flags: ["--offline-probes"] });
  for (const protocol of ["tcp", "udp"]) await reaches(lab, "web", ["a1"], { protocol });
  await until(() => lab.agent.metric("edgeproxy_endpoints_withdrawn"), 2);
  lab.startEchoes("b1");
  await reaches(lab, "web", ["a1", "b1"]);
});
