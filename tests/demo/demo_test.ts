import assert from "node:assert/strict";
import { requireIsolation, ROOT, run } from "../lab/mod.ts";

Deno.test("the demo shows a spread and a change, within 80 columns", async () => {
  requireIsolation();
  const demo = [Deno.execPath(), "run", "-A", "--unstable-net", "tests/demo/main.ts"];
  const { code, stdout, output } = await run(demo, { cwd: ROOT });
  assert.equal(code, 0, output);
  const served = [...stdout.matchAll(/pod a2 +\S+ +(\d+)/g)].map(([, count]) => count > 0);
  assert.deepEqual(served, [true, true, false, false]);
  assert.deepEqual(stdout.split("\n").filter((line) => line.length > 80), []);
});
