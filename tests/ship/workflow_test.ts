/** Checks the GitHub workflow and the install scripts without running them. */
import assert from "node:assert/strict";
import { load } from "js-yaml";
import { DENO_VERSION } from "../../mod/build/runtime_flags.ts";
import { ROOT, run } from "../lab/mod.ts";

const WORKFLOW = ".github/workflows/compiled.yml";

async function assertPasses(...argv) {
  const { code, output } = await run(argv, { cwd: ROOT });
  assert.equal(code, 0, output);
}

Deno.test("actionlint passes the workflow", () => assertPasses("actionlint", WORKFLOW));

Deno.test("it compiles both architectures with the pinned Deno, and sends packets through each", () => {
  const { strategy, steps } = load(Deno.readTextFileSync(`${ROOT}/${WORKFLOW}`)).jobs.release;
  assert.deepEqual(
    strategy.matrix.include.map(({ target, runner }) => [target, runner.endsWith("-arm")]),
    [["x86_64", false], ["aarch64", true]],
  );
  assert.ok(steps.some((step) => step.with?.["deno-version"] === DENO_VERSION));
  assert.match(
    steps.map((step) => step.run).join("\n"),
    /task release --require-compiled[^]*EDGEPROXY_BIN=[^]*task test tests\/dataplane\/packets/,
  );
});

Deno.test("shellcheck passes the scripts that run as root on a node", () =>
  assertPasses("shellcheck", "--severity=warning", "systemd/install.sh", "systemd/package.sh"));
