/** With a site label, the connections that enter by a VIP stay on the site. */
import assert from "node:assert/strict";
import { FAMILIES, sharedApiServer, startLab, until } from "../lab/mod.ts";
import { ON_SITE, shops, slices, UNREADY } from "../site/shop.ts";
import { ANNOUNCE, balancer, serves, statusOf, VIP } from "./lan.ts";

const api = await sharedApiServer();
const startShop = (objects) => startLab(objects, { api, flags: [...ANNOUNCE.flags, ON_SITE] });

async function reachesAtVip(lab, pods) {
  for (const family of FAMILIES) await until(() => lab.reached("ext", VIP, { family }), pods);
}

async function isOffSite(lab, services) {
  await until(async () => (await statusOf(lab.agent)).offSite, services);
  await until(() => lab.agent.metric("edgeproxy_services_off_site"), services.length);
}

Deno.test("a VIP leaves the site only while that has no endpoint, and status says so", async () => {
  await using lab = await startShop([shops("17", "18"), balancer(["a1", "b1"])]);
  await serves(lab, "a1");
  await reachesAtVip(lab, ["a1"]);
  await until(() => lab.reached("a3", "web"), ["a1", "b1"]);
  await isOffSite(lab, []);

  await lab.apply(slices("web", [{ host: "a1", ...UNREADY }, "b1"]));
  await reachesAtVip(lab, ["b1"]);
  await isOffSite(lab, ["default/web"]);
  assert.match((await lab.agent.run(["status"])).stdout, /Off site +default\/web/);

  using flow = lab.open("ext", VIP, { protocol: "udp" });
  await until(() => flow.who(), "b1");
  await lab.apply(slices("web", ["a1", "b1"]));
  await until(() => flow.who(), "a1");
  await isOffSite(lab, []);
});

Deno.test("a VIP follows the Nodes' labels", async () => {
  await using lab = await startShop([shops("17", "18"), balancer(["a1", "b1"])]);
  await serves(lab, "a1");
  await lab.apply(shops("17", "17"));
  await reachesAtVip(lab, ["a1", "b1"]);
  await lab.apply(shops("19", "17"));
  await reachesAtVip(lab, ["a1"]);
});

Deno.test("a client's affinity to another site does not follow it to the VIP", async () => {
  const web = balancer(["b1"], { sessionAffinity: "ClientIP" });
  await using lab = await startShop([shops("17", "18"), web]);
  await serves(lab, "b1");
  await lab.apply(slices("web", ["a1", "b1"]));
  await reachesAtVip(lab, ["a1"]);
});
