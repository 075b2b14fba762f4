/** The agent and a real API server, with a poor network or too few rights between them. */
import assert from "node:assert/strict";
import { range } from "../../dataplane/packets/expect.ts";
import { ask } from "../../diagnose/helpers.ts";
import {
  API_ADDRESS,
  API_SERVER_NAME,
  must,
  service,
  sharedApiServer,
  sleep,
  startLab,
  until,
} from "../../lab/mod.ts";
import { withMounts } from "../../setup/stand_in.ts";

const api = await sharedApiServer();
const web = (...endpoints) => service("web", { endpoints, nodePort: 30080 });
const reaches = (lab, who, withinMs = 60_000) =>
  until(() => lab.connect("a3", "web", { timeoutMs: 200 }), who, { withinMs, everyMs: 200 });

Deno.test("a server's name whose first address drops packets is reached at its second", async () => {
  await using lab = await startLab(web("a1"), { api, start: false });
  const hosts = `${lab.directory}/hosts`;
  // The resolver sorts addresses, and keeps the order of these two.
  const dead = "10.250.0.2";
  Deno.writeTextFileSync(
    hosts,
    [dead, API_ADDRESS].map((ip) => `${ip} ${API_SERVER_NAME}\n`).join(""),
  );
  await lab.sh("node-a", `ip neighbour add ${dead} lladdr 02:00:00:00:00:99 dev eth0`);
  const cluster = { server: `https://${API_SERVER_NAME}:${api.port}` };
  await lab.agent.start({
    flags: ["--kubeconfig", api.writeKubeconfig("named", { cluster })],
    wrapper: withMounts(`mount --bind ${hosts} /etc/hosts`),
  });
  assert.equal(await lab.connect("a3", "web"), "a1");
  assert.match(
    lab.agent.log(),
    /no answer within/,
    "The dead address should have been tried first",
  );
});

Deno.test("without the right to read Nodes, Services are served, and status and metrics say so", async () => {
  const role = "/apis/rbac.authorization.k8s.io/v1/clusterroles";
  const resources = ["services", "endpointslices", "servicecidrs"];
  const rules = [{ apiGroups: ["*"], resources, verbs: ["list", "watch"] }];
  await api.call("POST", role, { metadata: { name: "partial" }, rules });
  await api.call("POST", role.replace("roles", "rolebindings"), {
    metadata: { name: "partial" },
    roleRef: { kind: "ClusterRole", name: "partial" },
    subjects: [{ kind: "User", name: "nobody" }],
  });
  const kubeconfig = api.writeKubeconfig("partial", { user: { token: api.tokens.nobody } });
  await using lab = await startLab(web("a1"), { api, flags: ["--kubeconfig", kubeconfig] });
  const behind = (kind) => lab.agent.metric(`edgeproxy_source_behind{kind="${kind}"`);
  const nodePort = () => lab.connect("ext", "node-a", { port: 30080 });
  assert.deepEqual([await lab.connect("a3", "web"), await nodePort()], ["a1", "refused"]);
  assert.deepEqual([await behind("Node"), await behind("Service")], [1, 0]);
  const { healthy, source } = await ask(lab, { command: "status" });
  assert.deepEqual([healthy, source.behind], [false, ["Node"]]);
  assert.match(source.error, /nodes.*403/);

  await api.call("PATCH", `${role}/partial`, {
    rules: [{ ...rules[0], resources: [...resources, "nodes"] }],
  });
  await until(nodePort, "a1", { withinMs: 60_000 });
  await until(() => behind("Node"), 0);
});

Deno.test("on a slow link with a long queue, the first list and a rollout show no outage", async () => {
  const random = () => crypto.getRandomValues(new Uint8Array(3)).join(".");
  const bulk = () =>
    range(20).map((n) => {
      const endpoints = [...new Set(range(400).map(() => `11.${random()}`))];
      return service(`bulk-${n}`, { families: [4], protocols: ["TCP"], endpoints });
    });
  await using lab = await startLab([web("a1"), bulk()], { api, start: false });
  const [link] = (await must(["ip", "link"])).match(/node-a\.\d+/g).slice(-1);
  await must(`tc qdisc add dev ${link} root tbf rate 128kbit burst 4k latency 1s`.split(" "));
  await lab.agent.start({ wait: false });
  await reaches(lab, "a1", 120_000);
  await lab.apply(bulk(), web("b1"));
  await reaches(lab, "b1", 180_000);
  assert.equal(lab.agent.log().match(/Following the API server/g).length, 1, lab.agent.log());
  assert.doesNotMatch(lab.agent.log(), /no answer within/);
});

Deno.test("on a busy link, the age is never less than a change's delay, and status says so", async () => {
  await using lab = await startLab(web("a1"), { api });
  const age = () => lab.agent.metric("edgeproxy_state_age_seconds");
  const late = () => lab.agent.metric('edgeproxy_concerns{reason="SourceLate"');
  const [link] = (await must(["ip", "link"])).match(/node-a\.\d+/g).slice(-1);
  await must(`tc qdisc add dev ${link} root tbf rate 128kbit burst 4k latency 1s`.split(" "));
  const addresses = (n) => range(250).map((i) => `11.0.${n}.${i}`);
  for (const n of range(240)) {
    await api.apply(service("bulk", { families: [4], endpoints: addresses(n) }).slice(1));
  }
  await lab.apply(web("b1"));
  const changedAt = Date.now();
  while (!await late()) {
    const waited = (Date.now() - changedAt) / 1000;
    const reading = await age();
    assert.equal(
      await lab.connect("a3", "web"),
      "a1",
      "The change should have queued behind the others",
    );
    assert.ok(reading >= waited, `The age was ${reading} s with a change ${waited} s late`);
    await sleep(500);
  }
  assert.match(
    (await ask(lab, { command: "status" })).concerns.join(),
    /arrive up to \d+ seconds late/,
  );

  await must(`tc qdisc del dev ${link} root`.split(" "));
  await reaches(lab, "b1");
  await until(late, 0, { withinMs: 60_000, everyMs: 500 });
});
