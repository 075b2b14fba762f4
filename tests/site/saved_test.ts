/** The site's additions to the saved state, against what 0.1.0 wrote and can read. */
import assert from "node:assert/strict";
import { STATE_FILE_NAMES } from "../../mod/state/files.ts";
import { command } from "../diagnose/helpers.ts";
import { service, sharedApiServer, startLab, until } from "../lab/mod.ts";
import {
  hasSaved,
  ON_SITE,
  pod,
  reaches,
  Runtime,
  setReady,
  SHOP,
  shops,
  slices,
  topology,
  uidOf,
  UNREADY,
  uplinkOf,
} from "./shop.ts";

const api = await sharedApiServer();

Deno.test("what 0.1.0 saved is served whole with every setting of the site on", async () => {
  await using lab = await startLab([], { api, start: false });
  const fixture = new URL("../saved/version_1/state", import.meta.url);
  Deno.copyFileSync(fixture, `${lab.agent.stateDirectory}/state`);
  await lab.addAddresses("b1", ["10.244.2.6/32"]);
  lab.listen("b1", "10.244.2.6", 8080);
  // With an unreadable CA, the agent cannot tell that the state is from another cluster.
  const cluster = { "certificate-authority": "/nowhere/ca.crt" };
  const kubeconfig = `--kubeconfig=${api.writeKubeconfig("late", { cluster })}`;
  await lab.agent.start({
    flags: [kubeconfig, ON_SITE, "--stay-on-site", new Runtime().flag, "--offline-probes"],
  });
  assert.equal(await lab.connect("a3", "192.0.2.7"), "b1");
  assert.match(
    (await command(lab, ["services"])).text,
    /shop\/web .*10.244.1.5:8080 \(unused: held back\)/,
  );
  assert.deepEqual(
    Deno.readFileSync(`${lab.agent.stateDirectory}/state`),
    Deno.readFileSync(fixture),
  );
});

Deno.test("UIDs, Nodes and holds are saved as additions to version 1, and damaged holds cost only those", async () => {
  const metadata = topology(SHOP);
  const objects = [
    shops("1", "1"),
    service("web", { endpoints: [pod("web", "b1")], metadata }),
    service("db", { endpoints: [pod("db", "b2")], metadata }),
  ];
  await using lab = await startLab(objects, { api });
  await setReady(api, "node-a", "Unknown");
  await lab.settle(slices("web", [pod("web", "b1", UNREADY)]));
  await hasSaved(lab.agent, new RegExp(`"unready","node":"node-b","uid":"${uidOf("web")}"`));
  const read = (name) => Deno.readTextFileSync(`${lab.agent.stateDirectory}/${name}`);
  await until(() => JSON.parse(read("holds")).map(({ uid }) => uid), Array(2).fill(uidOf("web")));
  await lab.reboot();

  // 0.1.0 refuses a later version, and a kind or an endpoint's state that it does not know.
  const values = (field) =>
    new Set(Array.from(read("state").matchAll(`"${field}":"(\\w+)"`), ([, v]) => v));
  assert.match(read("state"), /^edgeproxy-state 1\n/);
  assert.deepEqual(values("kind"), new Set(["Service", "EndpointSlice", "Node", "ServiceCIDR"]));
  assert.deepEqual(values("state"), new Set(["ready", "unready"]));
  for (const { name } of Deno.readDirSync(lab.agent.stateDirectory)) {
    assert.ok(STATE_FILE_NAMES.includes(name), name);
  }

  await using uplink = uplinkOf(api);
  await uplink.cut([]);
  Deno.writeTextFileSync(`${lab.agent.stateDirectory}/holds`, read("holds").slice(0, -9));
  await lab.agent.start();
  await reaches(lab, "db", ["b2"]);
  await reaches(lab, "web", ["refused"]);
});
