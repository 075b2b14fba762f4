import assert from "node:assert/strict";
import { httpGet, service, startLab, until } from "../lab/mod.ts";
import { Socket } from "../lab/socket.ts";

Deno.test("with 256 descriptors, many ports and crowds on all, the agent commits, saves and answers", async () => {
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

  using crowd = new DisposableStack();
  const gather = (count, ip, port) => {
    while (count--) {
      crowd.use(new Socket("node-a", ip.includes(":") ? 6 : 4, "tcp")).connect(ip, port);
    }
  };
  for (const port of [10256, 10249, 30080]) gather(150, "127.0.0.1", port);
  for (const [, ip, port] of open) gather(4, ip, Number(port));
  const path = `${lab.agent.runtimeDirectory}/agent.sock`;
  for (let i = 0; i < 100; i++) crowd.use(await Deno.connect({ transport: "unix", path }));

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
