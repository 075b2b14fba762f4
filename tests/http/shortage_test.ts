import assert from "node:assert/strict";
import { sourceCommand } from "../lab/agent.ts";
import { httpGet, must, service, startLab, until } from "../lab/mod.ts";
import { Socket } from "../lab/socket.ts";

Deno.test("with 256 descriptors, many ports and many clients on each, the agent commits, saves and answers", async () => {
  const checked = Array.from({ length: 150 }, (_, i) =>
    service(`lb${i}`, {
      endpoints: ["a1"],
      nodePort: 30100 + i,
      ingress: [`192.0.2.${i + 1}`],
      externalTrafficPolicy: "Local",
      healthCheckNodePort: 32000 + i,
    }));
  const web = (host) => service("web", { endpoints: [host], nodePort: 30080 });
  await using lab = await startLab([...checked, web("a1")], { start: false });
  await lab.agent.start({
    wrapper: ["prlimit", "--nofile=256:256"],
    config: { nodePortAddresses: ["primary", "localhost"] },
  });
  await until(() => lab.agent.log(), /Cannot serve the health check .*LimitNOFILE/);
  const listening = await lab.sh("node-a", "ss -Hltn '( sport >= :32000 and sport < :32150 )'");
  const open = [...listening.matchAll(/ \[?([\da-f.:]+)\]?:(32\d\d\d) /g)];
  assert.ok(open.length > 50, listening);

  using clients = new DisposableStack();
  const connectMany = (count, ip, port) => {
    while (count--) {
      clients.use(new Socket("node-a", ip.includes(":") ? 6 : 4, "tcp")).connect(ip, port);
    }
  };
  for (const port of [10256, 10249, 30080]) connectMany(150, "127.0.0.1", port);
  for (const [, ip, port] of open) connectMany(4, ip, Number(port));
  const path = `${lab.agent.runtimeDirectory}/agent.sock`;
  for (let i = 0; i < 100; i++) clients.use(await Deno.connect({ transport: "unix", path }));

  await lab.apply(web("b2"));
  await until(() => lab.reached("a3", "web"), ["b2"]);
  await until(() => Deno.readTextFileSync(`${lab.agent.stateDirectory}/state`), /10\.244\.2\.12/);
  assert.equal(await lab.agent.health(), 200);
  assert.equal(await lab.agent.metric("edgeproxy_source_connected"), 1);
  assert.equal((await httpGet("node-a", open[0][1], Number(open[0][2]), "/")).status, 200);
  await until(() => lab.connect("node-a", "127.0.0.1", { port: 30080 }), "b2");
  assert.ok(JSON.parse((await lab.agent.run(["status", "--output=json"])).stdout));
  assert.doesNotMatch(lab.agent.log(), /Too many open files/);
  assert.equal((await lab.agent.stop()).code, 0);
});

Deno.test("a period with no free descriptor stops nothing, and the agent then catches up", async () => {
  const web = (host) => service("web", { endpoints: [host], nodePort: 30080 });
  await using lab = await startLab([web("a1")], {
    config: { nodePortAddresses: ["10.250.0.0/24"] },
  });
  const limit = (soft) => must(["prlimit", `--pid=${lab.agent.pid}`, `--nofile=${soft}:`]);
  using flow = lab.open("a3", "web", { protocol: "udp", timeoutMs: 100 });
  assert.equal(await flow.who(), "a1");

  await limit(8);
  await lab.sh("node-a", "ip address add 10.250.0.77/24 dev eth0; nft flush ruleset");
  await until(() => lab.agent.log(), /Cannot read the host's addresses.*open files/);
  Deno.removeSync(lab.agent.stateDirectory, { recursive: true });
  await lab.apply(web("b2"));
  lab.agent.signal("SIGHUP");
  await until(() => lab.agent.log(), /Cannot (read|list) \/.*open files/);

  await limit(1024);
  const soon = { withinMs: 30_000 };
  await until(() => lab.connect("ext", "10.250.0.77", { port: 30080 }), "b2", soon);
  await until(() => flow.who(), "b2", soon);
  await until(async () => (await lab.agent.run(["status"])).stdout, /All is well/, soon);
  assert.equal((await lab.agent.stop()).code, 0);
});

Deno.test("the agent raises its limit on open files where the runtime has not", async () => {
  await using lab = await startLab([], { start: false });
  // `deno run` raises the limit by itself, so lower it again to what a compiled binary starts with.
  const lower = `${lab.directory}/lower.ts`;
  Deno.writeTextFileSync(
    lower,
    `new Deno.Command("prlimit", { args: ["--pid=" + Deno.pid, "--nofile=1024:"] }).outputSync();
    console.log(Deno.readTextFileSync("/proc/self/limits"));`,
  );
  await lab.agent.start({
    wrapper: ["prlimit", "--nofile=1024:4096"],
    command: sourceCommand("--preload", lower),
  });
  await until(() => lab.agent.log(), /Max open files +1024 +4096/);
  assert.match(Deno.readTextFileSync(`/proc/${lab.agent.pid}/limits`), /open files +4096 +4096/);
});
