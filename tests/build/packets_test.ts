/**
 * Runs the built program, since minifying, CommonJS and lazy loading can each break what works from
 * source.
 */
import assert from "node:assert/strict";
import { buildProgram } from "../../mod/build/program.ts";
import { parseTarget } from "../../mod/build/target.ts";
import {
  ALL_PROTOCOLS,
  expectPackets,
  EXPOSED,
  fromEveryone,
  FRONTENDS,
  GATEWAY,
} from "../dataplane/packets/expect.ts";
import { openFlows } from "../dataplane/packets/flows.ts";
import {
  API_SERVER_NAME,
  matchesRender,
  requireIsolation,
  service,
  sharedApiServer,
  startLab,
  until,
} from "../lab/mod.ts";
import { spawnLogged } from "../lab/shell.ts";
import { ANNOUNCE, balancer, serves, VIP, waitForActive } from "../vip/lan.ts";

requireIsolation();
// The compiled form contains the same bundle, but needs a download.
const folder = Deno.makeTempDirSync({ prefix: "built-" });
await buildProgram({ architecture: parseTarget(), folder, form: "portable" });
Deno.env.set("EDGEPROXY_BIN", `${folder}/edgeproxy`);

const web = (endpoints, fields) =>
  service("web", { endpoints, ...EXPOSED, protocols: ALL_PROTOCOLS, ...fields });

function assertIsBuilt({ pid }) {
  assert.equal(Deno.readLinkSync(`/proc/${pid}/exe`), `${folder}/deno`);
}

async function outputOf(lab, ...args) {
  const { code, stdout, output } = await lab.agent.run([...args, ...lab.agent.args]);
  assert.equal(code, 0, output);
  return stdout;
}

Deno.test("the built program serves manifests, follows them, repairs and cleans up", async () => {
  await using lab = await startLab(web(["a1", "b1"]));
  assertIsBuilt(lab.agent);
  await expectPackets(lab, fromEveryone(FRONTENDS, "a1 b1"), { protocols: ALL_PROTOCOLS });

  using flows = openFlows(lab, fromEveryone([["web"]]));
  await until(flows.answers, (all) => all.every((who) => who === "a1" || who === "b1"));
  await lab.settle(web(["b2"], { externalTrafficPolicy: "Local", sessionAffinity: "ClientIP" }));
  await until(flows.answers, ["b2"]);

  await lab.sh("node-a", "nft flush ruleset");
  await matchesRender(lab);
  await expectPackets(lab, [
    ["a3", "web", "b2"],
    ["a3", "web", "refused", { port: 81 }],
    ["ext", "node-a", "dropped", { port: EXPOSED.nodePort }],
  ]);

  assert.equal((await lab.agent.stop()).code, 0);
  await outputOf(lab, "cleanup");
  assert.equal(await lab.sh("node-a", "nft list ruleset"), "");
});

Deno.test("the built program answers each command and scrape that loads code of its own", async () => {
  await using lab = await startLab(web(["a1"]));
  assertIsBuilt(lab.agent);
  assert.ok(await lab.agent.metric("kubeproxy_sync_proxy_rules_duration_seconds_count") > 0);
  assert.match(await outputOf(lab, "status"), /node-a/);
  assert.match(await outputOf(lab, "services"), /web/);
  assert.match(await outputOf(lab, "explain", "default/web"), /10\.244\.1\.11/);
  assert.deepEqual(JSON.parse(await outputOf(lab, "diff", "--output=json")).differences, []);
  assert.match((await lab.agent.run(["doctor", ...lab.agent.args])).stdout, /nftables/);
  assert.match(await outputOf(lab, "--help"), /Usage/);
  assert.match(await outputOf(lab, "--version"), /^Deno \d/m);
});

function tokenPlugin(token) {
  const apiVersion = "client.authentication.k8s.io/v1";
  const answer = JSON.stringify({ apiVersion, kind: "ExecCredential", status: { token } });
  return { exec: { apiVersion, command: "echo", args: [answer], interactiveMode: "Never" } };
}

const SIGN_INS = {
  "a token": () => ({}),
  "a plugin": (api) => ({ user: tokenPlugin(api.tokens.proxy) }),
  // This takes the other transport, which is built on node:https.
  "a client certificate and tls-server-name": async (api) => {
    const { certFile, keyFile } = await api.clientCertificate();
    return {
      cluster: { "tls-server-name": API_SERVER_NAME },
      user: { "client-certificate": certFile, "client-key": keyFile },
    };
  },
};

for (const [signIn, kubeconfigFor] of Object.entries(SIGN_INS)) {
  Deno.test(`the built program follows an API server over TLS, with ${signIn}`, async () => {
    const api = await sharedApiServer();
    const kubeconfig = api.writeKubeconfig("built", await kubeconfigFor(api));
    const config = { clientConnection: { kubeconfig } };
    await using lab = await startLab(web(["a1"]), { api, config });
    assertIsBuilt(lab.agent);
    await expectPackets(lab, fromEveryone(FRONTENDS, "a1"));
    await lab.settle(web(["b1"]));
    await expectPackets(lab, fromEveryone(FRONTENDS, "b1"));
  });
}

const COUNT_PROBES = `table ip probes {
  chain input { type filter hook input priority 0; ip saddr ${GATEWAY[4]} tcp dport 8080 counter; }
}`;

Deno.test("with no API server, the built program serves its saved state and probes", async () => {
  const api = await sharedApiServer();
  await using lab = await startLab(web(["a2"]), { api });
  await lab.agent.stop();
  api.freeze();
  await lab.reboot();
  await lab.sh("a2", "nft -f -", { stdin: COUNT_PROBES });
  await lab.agent.start({ flags: ["--offline-probes"], wait: false });
  await until(() => lab.connect("a3", "web", { timeoutMs: 100 }), "a2");
  assertIsBuilt(lab.agent);
  await until(() => lab.sh("a2", "nft list table ip probes"), /packets [1-9]/);
});

Deno.test("the built controller assigns a VIP, and the agent announces it without its code", async () => {
  const api = await sharedApiServer();
  const kubeconfig = api.writeKubeconfig("admin", { user: { token: api.tokens.admin } });
  const objects = balancer(["b1"], { ingress: undefined, type: "LoadBalancer" });
  await using lab = await startLab(objects, { api, ...ANNOUNCE });
  const flags = [`--kubeconfig=${kubeconfig}`, `--address-pools=${Object.values(VIP)}`];
  const controller = spawnLogged([`${folder}/edgeproxy`, "controller", ...flags], `${folder}/log`);
  await waitForActive(lab, ["node-a"]).finally(() => controller.kill());
  assert.equal((await controller.status).code, 0);
  await serves(lab, "b1");
  for (const text of ["addOrUpdateItems", "PoolExhausted"]) {
    assert.ok(Deno.readTextFileSync(`${folder}/controller.js`).includes(text));
    assert.ok(!Deno.readTextFileSync(`${folder}/edgeproxy.js`).includes(text));
  }
});
