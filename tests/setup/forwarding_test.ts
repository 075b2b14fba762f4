/** A host with no cluster forwards Service traffic alone, where setup turned forwarding on. */
import assert from "node:assert/strict";
import { FAMILIES, matchesRender, service, sharedApiServer, startLab, until } from "../lab/mod.ts";
import { mustRun, READ_ONLY_SYSCTLS } from "./stand_in.ts";

const SETTINGS = ["net.ipv4.ip_forward", "net.ipv6.conf.all.forwarding"];
const WEB = service("web", { endpoints: ["a1"] });

const setForwarding = (lab, value) =>
  lab.sh("node-a", `sysctl -w ${SETTINGS.map((name) => `${name}=${value}`).join(" ")}`);
const forwarding = (lab) => lab.sh("node-a", `sysctl -n ${SETTINGS.join(" ")}`);
const inBoth = (test) => Promise.all(FAMILIES.map(test));

const run = (lab, args, options) => mustRun(lab, [...args, ...lab.agent.args], options);

async function startHost(options) {
  const lab = await startLab(WEB, { start: false, ...options });
  await setForwarding(lab, 0);
  return lab;
}

async function expectNoRouter(lab) {
  for (const family of FAMILIES) {
    assert.equal(await lab.fate("ext", "a2", { family, port: 8080 }), "dropped");
  }
}

async function expectServicesAlone(lab) {
  await until(() => inBoth((family) => lab.connect("ext", "web", { family })), ["a1", "a1"]);
  await expectNoRouter(lab);
}

const expectRouter = (lab) =>
  until(() => inBoth((family) => lab.connect("ext", "a2", { family, port: 8080 })), ["a2", "a2"]);

Deno.test("only Services are forwarded, from setup on and through restarts and repairs", async () => {
  await using lab = await startHost();
  assert.match(await run(lab, ["setup", "--dry-run"]), /Limit IPv4[^]*Limit IPv6/);
  assert.equal(await lab.sh("node-a", "nft list ruleset"), "");
  await run(lab, ["setup"]);
  await expectNoRouter(lab);

  await lab.agent.start();
  await expectServicesAlone(lab);
  await matchesRender(lab);
  assert.doesNotMatch(await run(lab, ["setup"]), /^changed/m);
  assert.doesNotMatch((await lab.agent.run(["doctor"])).output, /^(warning|error).*forward/im);
  await run(lab, ["diff"]);

  await lab.sh("node-a", "nft flush ruleset");
  await expectServicesAlone(lab);

  await lab.agent.stop();
  await expectServicesAlone(lab);
  await lab.reboot();
  Deno.removeSync(lab.agent.stateDirectory, { recursive: true });
  await lab.agent.start({ wrapper: READ_ONLY_SYSCTLS });
  await expectServicesAlone(lab);

  await lab.reboot();
  await run(lab, ["setup"]);
  await expectNoRouter(lab);
});

Deno.test("an agent that is already running keeps the filter that setup adds", async () => {
  await using lab = await startHost();
  await lab.agent.start();
  // This stops setup between its two steps, with the filter in and forwarding still off.
  await run(lab, ["setup"], { wrapper: READ_ONLY_SYSCTLS });
  await lab.settle();
  assert.equal((await lab.sh("node-a", "nft list chains")).match(/services-only/g).length, 2);
  await run(lab, ["diff"]);
  await run(lab, ["setup"]);
  await expectServicesAlone(lab);
});

Deno.test("setup's filter is not mistaken for an earlier run's rules", async () => {
  await using lab = await startHost();
  await run(lab, ["setup"]);
  Deno.writeTextFileSync(`${lab.manifests}/broken.yaml`, "kind: [");
  await lab.agent.start();
  await expectServicesAlone(lab);
});

Deno.test("cleanup turns forwarding off again, or else leaves the filter", async () => {
  await using lab = await startHost();
  await run(lab, ["setup"]);
  await lab.agent.start();
  await lab.agent.stop();

  const { output } = await lab.agent.run(["cleanup"], { wrapper: READ_ONLY_SYSCTLS });
  assert.match(output, /^warning .*forward-services-only stays/m);
  assert.doesNotMatch(await lab.sh("node-a", "nft list ruleset"), /dnat to/);
  await expectNoRouter(lab);

  await run(lab, ["cleanup"]);
  assert.equal(await forwarding(lab), "0\n0\n");
  assert.equal(await lab.sh("node-a", "nft list ruleset"), "");
});

Deno.test("a host that forwarded already stays a router, after cleanup too", async () => {
  await using lab = await startLab(WEB, { start: false });
  await run(lab, ["setup"]);
  await lab.agent.start();
  await expectRouter(lab);
  await lab.agent.stop();
  await run(lab, ["cleanup"]);
  await expectRouter(lab);

  await lab.sh("node-a", "sysctl -w net.ipv4.ip_forward=0 net.ipv4.conf.eth0.forwarding=1");
  await run(lab, ["setup"]);
  await expectRouter(lab);
});

Deno.test("the filter goes once another program turns forwarding on", async () => {
  await using lab = await startHost();
  await run(lab, ["setup"]);
  await lab.agent.start();
  await expectServicesAlone(lab);
  await setForwarding(lab, 1);
  await expectRouter(lab);
});

Deno.test("frames that a bridge only switches are not filtered", async () => {
  await using lab = await startHost({ bridged: true });
  await run(lab, ["setup"]);
  await lab.agent.start();
  await expectServicesAlone(lab);
  const across = (family) => lab.connect("a3", "a2", { family, port: 8080 });
  assert.deepEqual(await inBoth(across), ["a2", "a2"]);
});

Deno.test("a cluster's node forwards everything, though it once had no cluster", async () => {
  await using lab = await startHost({ api: await sharedApiServer() });
  await run(lab, ["setup", "--manifests", lab.manifests]);
  await expectNoRouter(lab);
  await run(lab, ["setup"]);
  assert.equal(await forwarding(lab), "1\n1\n");
  await lab.agent.start();
  await expectRouter(lab);
});
