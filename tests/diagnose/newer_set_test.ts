/** A set from nft 1.1.2 or later crashes every nft up to 1.1.1. edgeproxy must be unaffected. */
import assert from "node:assert/strict";
import { ROOT } from "../lab/shell.ts";
import { preparedLab, problems } from "./doctor.ts";

Deno.test("beside a newer nft's set, a node starts with no rules, serves, reports and is cleaned", async () => {
  await using lab = await preparedLab();
  await lab.sh("node-a", `${Deno.execPath()} run -A ${ROOT}/tests/diagnose/newer_set.ts`);
  assert.deepEqual(await problems(lab), []);
  await lab.agent.start();
  assert.equal(await lab.connect("a2", "web"), "a1");
  const listing = async () => (await lab.agent.run(["report", "--rules-only"])).stdout;
  assert.match(await listing(), /table ip other \{\n +set s \{[^]*table ip edgeproxy/);
  await lab.agent.stop();
  assert.equal((await lab.agent.run(["cleanup", ...lab.agent.args])).code, 0);
  assert.equal(
    await listing(),
    "table ip other {\n    set s {\n        type ipv4_addr\n    }\n}\n",
  );
});
