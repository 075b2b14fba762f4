import assert from "node:assert/strict";
import { BUNDLE_FLAGS, CONTROLLER_BUNDLE } from "../../mod/build/program.ts";
import { must, ROOT } from "../lab/shell.ts";

const BUNDLES = { agent: [...BUNDLE_FLAGS, "main.ts"], controller: CONTROLLER_BUNDLE };

async function countUsing(args) {
  const code = await must([Deno.execPath(), "bundle", ...args], { cwd: ROOT });
  return [...code.matchAll(/\busing [\w$]+ ?=/g)].length;
}

// The minifier inlines a variable that is used only in the next statement. If that variable was
// declared with `using`, the resource then leaks.
for (const [name, args] of Object.entries(BUNDLES)) {
  Deno.test(`the minifier keeps every \`using\` of the ${name}`, async () => {
    const plain = await countUsing(args.filter((flag) => flag !== "--minify"));
    assert.equal(await countUsing(args), plain, "Close the one that it drops by hand");
  });
}

// The agent keeps the bundle's text in memory. One non-ASCII character doubles its size and slows
// its parsing.
Deno.test("the agent's bundle is ASCII", async () => {
  const code = await must([Deno.execPath(), "bundle", ...BUNDLES.agent], { cwd: ROOT });
  assert.deepEqual(code.match(/.{0,20}[^\p{ASCII}]/gu), null, "Write it as an escape");
});
