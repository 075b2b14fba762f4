import assert from "node:assert/strict";
import { API_ADDRESS, sharedApiServer, until } from "../lab/mod.ts";
import { withMounts } from "../setup/stand_in.ts";
import { preparedLab, problems, WEB } from "./doctor.ts";
import { inFolder } from "./helpers.ts";

/** Runs doctor as a user would, with none of the agent's flags. */
async function doctor(lab, ...flags) {
  const { code, stdout, output } = await lab.agent.run(["doctor", "--output=json", ...flags]);
  assert.ok(stdout.startsWith("{"), output);
  const { findings } = JSON.parse(stdout);
  const found = findings.filter(({ status }) => status !== "ok");
  assert.equal(code, found.length ? 1 : 0);
  return { basis: findings[0].message, found: found.map(({ check }) => check), findings };
}

Deno.test("commands use the agent's settings and relative paths, unless flags override them", async () => {
  await using lab = await preparedLab();
  await lab.agent.start({
    args: ["--config=config.json", "--manifests=manifests"],
    wrapper: inFolder(lab.directory),
    env: { NODE_NAME: "node-a" },
  });
  const bare = await doctor(lab);
  assert.deepEqual(bare.found, []);
  assert.equal(
    bare.basis,
    `Checking node node-a against the running agent's settings (${lab.agent.configFile})`,
  );
  assert.deepEqual(await doctor(lab, "--config", lab.agent.configFile), bare);

  const flagged = await doctor(lab, "--conntrack-tcp-timeout-established=1h");
  assert.deepEqual(flagged.found, ["conntrack"]);
  assert.match(flagged.basis, /agent's settings.*--conntrack-tcp-timeout-established as given/);
  assert.deepEqual((await doctor(lab, "--manifests=/nowhere")).found, ["manifests"]);
  assert.deepEqual((await doctor(lab, "--kubeconfig=/nowhere")).found, ["kubeconfig"]);

  const other = `${lab.directory}/other.json`;
  Deno.copyFileSync(lab.agent.configFile, other);
  const apart = await doctor(lab, "--config", other);
  assert.deepEqual(apart.found, ["kubeconfig"]);
  assert.match(apart.basis, /other\.json. The running agent has other settings/);

  await until(
    () => Deno.readDirSync(lab.agent.stateDirectory).some(({ name }) => name === "state"),
    true,
  );
  for (const args of ["render", "services --source=manifests", "diff --source=manifests"]) {
    const { code, output } = await lab.agent.run(args.split(" "));
    assert.equal(code, 0, output);
    assert.match(output, /10\.244\.1\.11|are as they should be/);
  }

  Deno.writeTextFileSync(`${lab.manifests}/broken.yaml`, "kind: [");
  await until(async () => (await doctor(lab)).found, ["manifests"]);
});

Deno.test("the agent tries the cluster for doctor, with credentials that only it can see", async () => {
  await using lab = await preparedLab({ api: await sharedApiServer() });
  const { clusters: [{ cluster }], users: [{ user }] } = JSON.parse(
    Deno.readTextFileSync(lab.api.kubeconfig),
  );
  const account = "/var/run/secrets/kubernetes.io/serviceaccount";
  const ca = cluster["certificate-authority"];
  await lab.agent.start({
    config: { clientConnection: {} },
    args: ["--config", lab.agent.configFile],
    wrapper: withMounts(
      `mkdir -p ${account}; mount -t tmpfs none ${account}
      cp ${ca} ${account}/ca.crt; echo ${user.token} >${account}/token`,
    ),
    env: {
      NODE_NAME: "node-a",
      KUBERNETES_SERVICE_HOST: API_ADDRESS,
      KUBERNETES_SERVICE_PORT: new URL(cluster.server).port,
    },
  });
  const { found, findings } = await doctor(lab);
  assert.deepEqual(found, []);
  assert.ok(findings.some(({ check }) => check === "rbac"));
  assert.deepEqual((await doctor(lab, "--hostname-override=node-z")).found, ["node"]);
  assert.deepEqual((await doctor(lab, `--master=https://${API_ADDRESS}:1`)).found, ["api-server"]);
});

Deno.test("an agent that refuses the question, or does not answer, is a finding", async () => {
  await using lab = await preparedLab({ start: true });
  await lab.agent.stop();
  let answer = () =>
    Response.json({ error: "The agent does not understand the request", mend: "Restart it" });
  await using _agent = Deno.serve(
    { path: `${lab.agent.runtimeDirectory}/agent.sock`, onListen() {} },
    () => answer(),
  );
  const { found, findings } = await doctor(lab, "--conntrack-max-per-core=0");
  assert.deepEqual(found, ["agent"]);
  assert.equal(findings.find(({ check }) => check === "agent").mend, "Restart it");
  answer = () => new Response("");
  assert.deepEqual((await doctor(lab, "--conntrack-max-per-core=0")).found, ["agent"]);
});

Deno.test("doctor finds what overlaps the Service range, and not what leads to it", async () => {
  await using lab = await preparedLab({ start: true });
  const overlaps = async (flags) =>
    (await problems(lab, { flags })).map(({ check, message }) => `${check}: ${message}`).join("\n");
  const [{ spec: { clusterIP } }] = WEB;
  await lab.sh(
    "node-a",
    `ip route add 10.96.0.0/14 dev eth0; ip route add ${clusterIP} via 10.250.0.11
    ip route add 0.0.0.0/1 via 10.250.0.1; ip route add blackhole 10.0.0.0/8
    ip route add 10.100.0.0/24 via 10.250.0.11; ip route add fd00:96::/112 via fd00:250::1`,
  );
  assert.equal(await overlaps(), "");
  assert.match(
    await overlaps(["--cluster-cidr=10.0.0.0/8"]),
    /10\.96\.0\.0\/14 overlaps the pod range/,
  );

  await lab.sh(
    "node-a",
    "ip address add 10.97.0.5/24 dev eth0; ip route add fd00::/16 via fd00:250::1",
  );
  assert.match(
    await overlaps(),
    /^service-range: .* route to 10\.97\.0\.0\/24 on eth0, so.*\nservice-range: .* fd00::\/16 on eth0/,
  );
});

Deno.test("with neither agent nor API server, the Service range comes from saved state", async () => {
  await using lab = await preparedLab({ api: await sharedApiServer(), start: true });
  await lab.settle();
  await lab.agent.stop();
  await lab.sh(
    "node-a",
    `ip route add unreachable ${API_ADDRESS}; ip route add 10.97.0.0/24 dev eth0`,
  );
  assert.deepEqual((await problems(lab)).map(({ check }) => check), [
    "service-range",
    "api-server",
  ]);
});
