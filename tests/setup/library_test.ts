/** What is said of a libnftables that is new enough, yet has a known fault. */
import assert from "node:assert/strict";
import { checkCounters, checkNewerSets } from "../../mod/setup/checks/versions.ts";
import { service, startLab, until } from "../lab/mod.ts";
import { ROOT } from "../lab/shell.ts";
import { prepare, troubles } from "./doctor.ts";

Deno.test("every library up to 1.1.1 is known to crash on newer sets, but the mended one", () => {
  const crashes = (version, skip = false) => checkNewerSets(version, skip, () => ["t"]).length > 0;
  const versions = ["1.0.1", "1.0.6", "1.0.6.1", "1.0.9", "1.1.1", "1.1.2", "1.1.4", "1.2.0"];
  assert.deepEqual(versions.filter((each) => crashes(each)), ["1.0.1", "1.0.6", "1.0.9", "1.1.1"]);
  assert.equal(crashes("1.0.9", true), false);
  assert.deepEqual(checkNewerSets("1.0.9", false, () => []), []);
});

Deno.test("doctor and the agent name a newer library's set exactly where it crashes nft", async () => {
  await using lab = await startLab([service("web", { endpoints: ["a1"] })], { start: false });
  await prepare(lab);
  await lab.sh(
    "node-a",
    `nft 'add table ip other; add set ip other plain { type ipv4_addr . inet_service; }
      add set ip other noted { typeof ip saddr; }'`,
  );
  assert.deepEqual(await troubles(lab), []);

  await lab.sh("node-a", `${Deno.execPath()} run -A ${ROOT}/tests/setup/newer_set.ts`);
  const { code, stdout } = await lab.trySh("node-a", "nft list ruleset");
  const found = await troubles(lab);
  await lab.agent.start({ wait: false });
  if (code === 0) {
    assert.match(stdout, /set s \{/);
    await until(() => lab.connect("a2", "web"), "a1");
  } else {
    assert.deepEqual(found.map(({ check }) => check), ["libnftables"]);
    assert.match(found[0].message, /crashes on sets .* in table "other"/);
    await until(() => /Cannot commit.* libnftables crashed .*"other"/.test(lab.agent.log()));
    assert.match(lab.agent.log(), /crashes on sets .* Upgrade it/);
    await lab.sh("node-a", `${Deno.execPath()} run -A ${ROOT}/tests/setup/newer_set.ts delete`);
    await until(() => lab.connect("a2", "web"), "a1", { withinMs: 40_000 });
  }
});

Deno.test("counters are said not to count on a library that drops them, when they are on", () => {
  assert.match(checkCounters("1.0.2", true)[0].message, /cannot make counters/);
  assert.deepEqual([...checkCounters("1.0.2", false), ...checkCounters("1.0.6", true)], []);
});
