import assert from "node:assert/strict";
import { address, service, startLab } from "../lab/mod.ts";

const METRIC = "edgeproxy_service_connections_total";
const web = (endpoints) =>
  service("web", { endpoints, nodePort: 30_080, externalIPs: ["192.0.2.7"] });

Deno.test("each Service's new connections are counted, across endpoint changes and restarts", async () => {
  const options = { flags: ["--service-counters"] };
  await using lab = await startLab([web(["a1"]), service("idle", { endpoints: ["a1"] })], options);
  const count = (name) =>
    lab.agent.metric(`${METRIC}{service_namespace="default",service_name="${name}"`);
  // The timeout is long, so that no retransmitted SYN is counted.
  const connect = (from, target, more) => lab.connect(from, target, { timeoutMs: 5000, ...more });
  assert.equal(await count("web"), 0);

  await connect("a3", "web");
  await connect("a3", "web", { family: 6, protocol: "udp" });
  await connect("ext", address("node-a"), { port: 30_080 });
  await connect("node-a", "192.0.2.7");
  using flow = lab.open("a3", "web", { timeoutMs: 5000 });
  for (let i = 0; i < 3; i++) assert.equal(await flow.who(), "a1");
  assert.deepEqual([await count("web"), await count("idle")], [5, 0]);

  let total = 5;
  const many = Array.from({ length: 12 }, (_, i) => `10.244.1.${100 + i}`);
  for (const [endpoints, who] of [[["b1"], "b1"], [many], [[], "refused"], [["a2"], "a2"]]) {
    await lab.settle(web(endpoints));
    if (who) {
      assert.equal(await connect("a3", "web"), who);
      total++;
    }
    assert.equal(await count("web"), total);
  }

  await lab.agent.start(options);
  assert.equal(await count("web"), total);
  await lab.remove("web");
  await lab.settle();
  await assert.rejects(count("web"), /no metric/);
});

Deno.test("without --service-counters nothing is counted", async () => {
  await using lab = await startLab([web(["a1"])]);
  assert.equal(await lab.connect("a3", "web"), "a1");
  await assert.rejects(lab.agent.metric(METRIC), /no metric/);
  assert.doesNotMatch(await lab.sh("node-a", "nft list ruleset"), /counter/);
});
