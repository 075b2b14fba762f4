import assert from "node:assert/strict";
import { askAgent } from "../../mod/http/control_client.ts";
import {
  address,
  clusterIp,
  createdIn,
  edgeproxyCommand,
  ports,
  run,
  service,
  startLab,
  until,
} from "../lab/mod.ts";
import { ask, command, WITHOUT_CAPABILITIES } from "./helpers.ts";

const web = () => service("web", { endpoints: ["a1", "b1", { host: "a2", ready: false }] });
const shop = () =>
  service("shop", {
    endpoints: ["b1"],
    nodePort: 30_080,
    ingress: ["192.0.2.10"],
    externalTrafficPolicy: "Local",
    loadBalancerSourceRanges: ["10.250.0.0/24"],
    metadata: createdIn(2020),
  });

Deno.test("status, services, explain and diff answer from the running agent", async (t) => {
  const sctp = service("signal", {
    endpoints: ["a1"],
    ports: ports({ port: 80, targetPort: 8080 }, ["SCTP"]),
  });
  await using lab = await startLab([web(), shop(), sctp]);

  await t.step("status is 0 while all is well, and counts repairs", async () => {
    await lab.sh("node-a", "nft flush ruleset");
    await until(async () => (await ask(lab, { command: "status" })).repairs, 1);
    const { text } = await command(lab, ["status"]);
    assert.match(text, /Source manifests at \S+, connected State from the source, current as of/);
    assert.match(text, /Last commit \d+ seconds? ago, took [\d.]+ ms Services 3, /);
    assert.match(text, /Endpoints 8 in use, of 10 Repairs 1, the last .* All is well/);
  });

  await t.step("services gives the unused endpoints with their reasons", async () => {
    const { text } = await command(lab, ["services"]);
    assert.match(text, /^From the running agent, for node node-a/);
    assert.ok(text.includes(`${clusterIp("web")}:80/tcp Cluster ${address("a1")}:8080`), text);
    assert.ok(text.includes(`[${address("a2", 6)}]:8080 (unused: not ready)`), text);
    assert.match(text, /192.0.2.10:80\/tcp Local none in use/);
    const { services } = await command(lab, ["services", "web", "--output", "json"]);
    assert.deepEqual(services.map(({ name }) => name), ["default/web"]);
  });

  await t.step("explain gives each step, the outcome and its fix", async () => {
    const { text } = await command(lab, [
      "explain",
      "192.0.2.10:80",
      "--from",
      address("ext"),
      "--udp",
    ]);
    assert.match(
      text,
      /UDP from 10.250.0.50 .* outside client.* default\/shop.* Admitted by 10.250.0.0\/24/,
    );
    assert.match(text, /is Local.* unused: not local Dropped .* Fix Run a ready pod/);
  });

  await t.step("explain follows SCTP to where the packet goes", async () => {
    const trace = await command(lab, ["explain", "default/signal:80", "--sctp", "-o", "json"]);
    const got = await lab.probe("node-a", "signal", { protocol: "sctp", timeoutMs: 5000 });
    assert.deepEqual(trace.endpoints.map(({ address, sees }) => [address, sees]), [[
      got.address,
      got.source,
    ]]);
  });

  await t.step("diff finds nothing, even just after a Service has left chains behind", async () => {
    assert.match((await command(lab, ["diff"])).text, /rules are as they should be/);
    await lab.remove("shop");
    await lab.settle();
    assert.deepEqual((await ask(lab, { command: "diff" })).differences, []);
  });

  await t.step("status is 1 and names the Service that lost an address", async () => {
    const rival = service("rival", {
      endpoints: ["a1"],
      externalIPs: ["192.0.2.10"],
      metadata: createdIn(2024),
    });
    await lab.settle(shop(), rival);
    const report = await command(lab, ["status", "-o", "json"], 1);
    assert.equal(report.healthy, false);
    assert.equal(report.problems[0].service, "default/rival");
    assert.match(report.problems[0].message, /192.0.2.10:80\/tcp goes to default\/shop/);
  });

  await t.step("a bad question gets a reason, and the agent carries on", async () => {
    assert.match(
      (await command(lab, ["explain", "default/nope"], 1)).text,
      /knows no Service default\/nope/,
    );
    assert.match((await command(lab, ["explain", "10.96.0.1"], 2)).text, /has no port/);
    for (
      const request of [null, { command: "status", version: 0 }, { command: "explain", version: 1 }]
    ) {
      assert.match(
        (await askAgent(lab.agent.runtimeDirectory, request)).error,
        /does not understand/,
      );
    }
  });

  await t.step("the socket is used whatever the proxy variables say", async () => {
    for (const NO_PROXY of ["", "*", "127.0.0.1"]) {
      const env = { NO_PROXY, HTTP_PROXY: "http://127.0.0.1:9", ALL_PROXY: "http://127.0.0.1:9" };
      const { text } = await command(lab, ["services", "--source=agent"], 0, { env });
      assert.match(text, /^From the running agent/);
    }
  });

  await t.step("colour is for a terminal, which script(1) provides", async () => {
    const line = [...edgeproxyCommand(), "services", "web"].map((word) => `'${word}'`).join(" ");
    const env = { RUNTIME_DIRECTORY: lab.agent.runtimeDirectory, TERM: "xterm", NO_COLOR: "" };
    const { stdout } = await run(["script", "-qec", line, "/dev/null"], { env });
    assert.ok(stdout.includes("\x1b[36mdefault/web\x1b[0m"), stdout);
  });

  await t.step("a user who may not open the socket is told so", async () => {
    Deno.chownSync(`${lab.agent.runtimeDirectory}/agent.sock`, 65534, 65534);
    const { text } = await command(lab, ["status"], 1, WITHOUT_CAPABILITIES);
    assert.match(text, /may not open \S+agent.sock. Run the command as root/);
  });

  await t.step("explain says that a node with no route never reaches the rules", async () => {
    await lab.sh("node-a", "ip route del default");
    assert.equal(
      (await ask(lab, { command: "explain", target: "web", from: "node" })).outcome,
      "unreachable",
    );
    assert.equal(await lab.connect("node-a", "web"), "unreachable");
  });
});

Deno.test("with no agent, the commands say so or use manifests or saved state", async (t) => {
  await using lab = await startLab([web(), shop()]);
  await lab.agent.stop();
  const settings = ["--config", lab.agent.configFile, "--hostname-override", "node-a"];

  await t.step("status fails, with the fix", async () => {
    assert.match((await command(lab, ["status"], 1)).text, /No agent is running.*Start it/);
  });

  await t.step("services reads saved state with no capability", async () => {
    const { text } = await command(
      lab,
      ["services", "default/web", ...settings],
      0,
      WITHOUT_CAPABILITIES,
    );
    assert.match(text, /^From the saved state in .* No agent is running.* default\/web /);
  });

  await t.step("explain reads manifests on another machine, by the Node's addresses", async () => {
    const args = [
      "explain",
      `${address("node-a")}:30080`,
      "--from",
      address("a1"),
      ...lab.agent.args,
      "-o",
      "json",
    ];
    const { stdout, stderr } = await run([
      ...WITHOUT_CAPABILITIES.wrapper,
      ...edgeproxyCommand(),
      ...args,
    ]);
    assert.equal(stderr, "");
    const { origin, outcome, endpoints } = JSON.parse(stdout);
    assert.deepEqual([origin.type, outcome, endpoints[0].address], [
      "manifests",
      "forwarded",
      address("b1"),
    ]);
  });

  await t.step("diff needs NET_ADMIN, and its failure is not taken for a difference", async () => {
    const { text } = await command(lab, ["diff", ...lab.agent.args], 2, WITHOUT_CAPABILITIES);
    assert.match(text, /needs NET_ADMIN/);
  });

  await t.step("diff names the Services that damaged rules affect", async () => {
    assert.equal((await command(lab, ["diff", ...settings, "-o", "json"])).same, true);
    const key = `${clusterIp("web")} . tcp . 80`;
    await lab.sh("node-a", "nft -f -", {
      stdin: `
        delete element ip edgeproxy address-1 { ${key} }
        delete element ip edgeproxy port { ${key} }
        add element ip edgeproxy port { ${key} : 9090 }
        add element ip edgeproxy frontends { 10.96.9.9 . tcp . 80 : drop }
        flush chain ip edgeproxy node-port-pick-8
        add chain ip edgeproxy unused
        flush chain ip edgeproxy postrouting
      `,
    });
    await lab.sh("node-a", "nft add table ip6 edgeproxy '{ flags dormant; }'");
    const { stdout } = await command(lab, ["diff", ...lab.agent.args], 1);
    assert.deepEqual(stdout.split("\n\n")[1].split("\n"), [
      "Every Service",
      "  changed  ip chain postrouting",
      "  dormant  ip6 table edgeproxy",
      "No Service",
      "  extra    ip frontends { 10.96.9.9 . tcp . 80 : drop }",
      "default/shop",
      "  changed  ip chain node-port-pick-8",
      "default/web",
      `  changed  ip port { ${key} : 9090 }, should be 8080`,
      `  missing  ip address-1 { ${key} : ${address("b1")} }`,
    ]);
  });
});

Deno.test("an agent that cannot open its socket warns, and proxies all the same", async () => {
  await using lab = await startLab([web()], { env: { RUNTIME_DIRECTORY: "/dev/null/nowhere" } });
  assert.deepEqual(await lab.reached("a3", "web"), ["a1", "b1"]);
  await until(() => lab.agent.log(), /WARNING Cannot listen on \/dev\/null\/nowhere\/agent.sock/);
});
