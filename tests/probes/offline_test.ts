import assert from "node:assert/strict";
import { address, service, startApiServer, startLab, until } from "../lab/mod.ts";

Deno.test("offline, a dead pod gets no traffic unless it is the last or never answered", async () => {
  await using api = await startApiServer();
  await using lab = await startLab([
    service("web", { endpoints: ["a1", "b1", "b2"], families: [4] }),
    service("lonely", { endpoints: ["b1"], families: [4] }),
  ], { api, start: false });
  const ignoreNode = (pod) =>
    lab.sh(
      pod,
      `nft 'table ip guard { chain in { type filter hook input priority 0;
        ip saddr ${address("node-a")} meta l4proto tcp drop; }; }'`,
    );
  const withdrawn = (count) =>
    until(() => lab.agent.metric("edgeproxy_endpoints_withdrawn"), count, { withinMs: 40_000 });
  await ignoreNode("b2");
  await lab.sh(
    "b1",
    "nft 'table ip seen { chain out { type filter hook output priority 0; " +
      "tcp sport 8080 counter; }; }'",
  );
  await lab.agent.start({ flags: ["--offline-probes"] });
  await until(() => lab.sh("b1", "nft list table ip seen"), /packets [1-9]/);

  const fullCommits = () =>
    lab.agent.metric('kubeproxy_sync_full_proxy_rules_duration_seconds_count{ip_family="IPv4"}');
  const atFirst = await fullCommits();
  assert.ok(atFirst > 0);

  await api.stop();
  await ignoreNode("b1");
  await withdrawn(1);
  for (const protocol of ["tcp", "udp"]) {
    await until(() => lab.reached("a3", "web", { protocol }), ["a1", "b2"]);
  }
  assert.equal(await lab.connect("a3", "lonely"), "b1");
  assert.equal(await fullCommits(), atFirst, "a verdict is committed as a difference");

  await api.start();
  await withdrawn(0);
  await until(() => lab.reached("a3", "web"), ["a1", "b1", "b2"]);
});
