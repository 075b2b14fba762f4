import assert from "node:assert/strict";
import { address, clusterIp, service, startApiServer, startLab, until } from "../lab/mod.ts";
import { ask, command } from "./helpers.ts";

Deno.test("the commands show what an agent does while the API server is unreachable", async (t) => {
  await using api = await startApiServer();
  await using lab = await startLab([
    service("web", { endpoints: ["a1", "b1", "b2"], families: [4] }),
  ], { api });
  const status = () => ask(lab, { command: "status" });
  const reasons = async () => {
    const { services } = await ask(lab, { command: "services", name: "web" });
    return services[0].frontends[0].endpoints.filter(({ inUse }) => !inUse).map((
      { address, reason },
    ) => [address, reason]);
  };
  await until(async () => (await status()).concerns, []);
  await lab.agent.stop();
  await api.stop();

  await t.step("diff shows damage in the rules that were kept from the last run", async () => {
    const key = `${clusterIp("web")} . udp . 80`;
    await lab.sh("node-a", `nft delete element ip edgeproxy address-2 '{ ${key} }'`);
    await lab.agent.start();
    const { origin, differences } = await command(lab, ["diff", "-o", "json"], 1);
    assert.equal(origin.type, "agent");
    assert.match(origin.caveats.join(" "), /the last run's/);
    assert.deepEqual(differences, [{
      family: "ip",
      change: "missing",
      object: "element",
      name: "address-2",
      key,
      services: ["default/web"],
      wanted: address("b2"),
    }]);
  });

  await t.step(
    "status names the endpoints that are unconfirmed after a reboot, or fail probes",
    async () => {
      await lab.reboot();
      // The agent detects a reboot by the boot ID, so a new one is mounted for it alone.
      const bootId = `${lab.directory}/boot_id`;
      Deno.writeTextFileSync(bootId, `${crypto.randomUUID()}\n`);
      const script = 'mount --bind "$0" /proc/sys/kernel/random/boot_id && exec "$@"';
      await lab.agent.start({
        flags: ["--offline-probes"],
        wrapper: ["unshare", "--mount", "sh", "-c", script, bootId],
      });
      // Only an endpoint that has once answered a probe can be withdrawn.
      await until(() => lab.sh("node-a", `conntrack -L -d ${address("b2")}`), /TIME_WAIT|CLOSE/);
      lab.stopEchoes("b2");
      await until(reasons, [[address("a1"), "held back"], [address("b2"), "probe failed"]], {
        withinMs: 60_000,
        everyMs: 200,
      });

      const { text } = await command(lab, ["status"], 1);
      assert.match(
        text,
        /Source cluster at https:\S+, not connected State from saved state, current as of/,
      );
      assert.ok(
        text.includes(
          `Withdrawn default/web: ${address("b2")}:8080 Held back default/web: ${address("a1")}`,
        ),
        text,
      );
      assert.deepEqual(await lab.reached("a3", "web"), ["b1"]);
    },
  );

  await t.step(
    "with no saved state either, there is nothing to explain, and it says why",
    async () => {
      await lab.reboot();
      Deno.removeSync(lab.agent.stateDirectory, { recursive: true });
      await lab.agent.start({ wait: false });
      await until(async () => (await status()).source?.error);
      assert.deepEqual([(await status()).healthy, (await status()).basis], [false, "none"]);
      await assert.rejects(ask(lab, { command: "diff" }), /no Services yet/);
    },
  );
});
