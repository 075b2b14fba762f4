/** The metrics for an outage during which nothing could scrape the node, and for credentials. */
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { OUTAGE_FILE } from "../../../mod/state/files.ts";
import { service, sharedApiServer, sleep, startLab, until } from "../../lab/mod.ts";
import { anotherBoot, isSaved } from "../../state/reboot.ts";

const LAST = "edgeproxy_last_outage_duration_seconds";
const PATIENTLY = { withinMs: 90_000 };
const DAY = 86_400;

const start = async (options) =>
  startLab([service("web", { endpoints: ["a1"] })], { api: await sharedApiServer(), ...options });
const seconds = () => Date.now() / 1000;
const isNoted = (lab) =>
  until(() => existsSync(`${lab.agent.stateDirectory}/${OUTAGE_FILE}`), true, PATIENTLY);

/** Checks the metric against the least and the most that the outage can have lasted. */
async function endOutage(lab, [beforeLoss, afterLoss], fix = () => lab.api.start()) {
  const least = seconds() - afterLoss;
  await fix();
  const length = await until(() => lab.agent.metric(LAST), Boolean, PATIENTLY);
  const most = seconds() - beforeLoss;
  assert.ok(least <= length && length <= most, `${least} <= ${length} <= ${most}`);
  return length;
}

async function beginOutage(lab) {
  const before = seconds();
  await lab.api.stop();
  await until(() => lab.agent.metric("edgeproxy_source_connected"), 0);
  return [before, seconds()];
}

Deno.test("an outage is timed from the loss of the connection, and still reported after a restart", async () => {
  await using lab = await start();
  // Quiet time before it must not count.
  await sleep(3000);
  const loss = await beginOutage(lab);
  await isNoted(lab);
  assert.equal(await lab.agent.metric(LAST), 0, "it has not ended");
  const length = await endOutage(lab, loss);
  assert.equal(await lab.agent.metric("edgeproxy_outages_total"), 1);
  assert.equal(await lab.agent.metric("edgeproxy_outage_seconds_total"), length);
  const endedAt = await lab.agent.metric("edgeproxy_last_outage_end_timestamp_seconds");
  assert.ok(loss[1] < endedAt && endedAt <= seconds());

  await lab.agent.stop();
  await lab.agent.start();
  assert.equal(await lab.agent.metric(LAST), length);
  assert.equal(await lab.agent.metric("edgeproxy_outages_total"), 0);
});

Deno.test("a silent server's outage is timed from its last sign of life, not from its detection", async () => {
  await using lab = await start();
  const before = seconds();
  await lab.settle();
  lab.api.freeze();
  const after = seconds();
  // A scrape sends a ping once the last is 15 s old.
  await until(() => lab.agent.metric("edgeproxy_source_connected"), 0, PATIENTLY);
  await isNoted(lab);
  await endOutage(lab, [before, after], () => lab.api.thaw());
});

Deno.test("an outage with a power cut in it is counted in full", async () => {
  await using lab = await start();
  await isSaved(lab, "a1");
  const loss = await beginOutage(lab);
  await isNoted(lab);
  await lab.reboot();
  await sleep(2000);
  await lab.agent.start({ wrapper: anotherBoot(lab) });
  await endOutage(lab, loss);
});

Deno.test("a start with no cluster counts from the start, even beside a damaged file", async () => {
  await using lab = await start();
  await isSaved(lab, "a1");
  await lab.reboot();
  await lab.api.stop();
  const file = `${lab.agent.stateDirectory}/${OUTAGE_FILE}`;
  assert.ok(!existsSync(file), "nothing is written while all is well");
  Deno.writeTextFileSync(file, '{"since": "yesterday"}');
  await sleep(3000);
  const before = seconds();
  await lab.agent.start({ wrapper: anotherBoot(lab) });
  const after = seconds();
  await until(() => Deno.readTextFileSync(file), /uptime/, PATIENTLY);
  await endOutage(lab, [before, after]);
});

Deno.test("credentials give their expiry, and one that is renewed on disk counts at once", async () => {
  await using lab = await start({ start: false });
  const { api, agent } = lab;
  const read = async (credential) => [
    await agent.metric(`edgeproxy_credential_expiry_timestamp_seconds{credential="${credential}"`),
    await agent.metric(`edgeproxy_credential_lifetime_seconds{credential="${credential}"`),
  ];
  const { certFile, keyFile } = await api.clientCertificate();
  const user = { "client-certificate": certFile, "client-key": keyFile };
  await agent.start({ flags: [`--kubeconfig=${api.writeKubeconfig("dated", { user })}`] });
  for (const credential of ["client_certificate", "authority"]) {
    const [expiry, lifetime] = await read(credential);
    assert.equal(lifetime, 30 * DAY);
    assert.ok(Math.abs(expiry - seconds() - 30 * DAY) < 3600);
  }

  const claims = btoa(JSON.stringify({ iat: 2_000_000_000, exp: 2_000_003_600 }));
  api.writeKubeconfig("dated", { user: { token: `header.${claims}.signature` } });
  assert.deepEqual(await read("token"), [2_000_003_600, 3600]);
  api.writeKubeconfig("dated");
  assert.doesNotMatch(await agent.metrics(), /credential="(token|client_certificate)"/);
});
