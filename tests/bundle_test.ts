import assert from "node:assert/strict";
import { BUNDLE_FLAGS } from "../mod/build/program.ts";
import { must, ROOT } from "./lab/shell.ts";

async function countUsing(flags) {
  const code = await must([Deno.execPath(), "bundle", ...flags, "main.ts"], { cwd: ROOT });
  return code.match(/\busing [\w$]+ ?=/g).length;
}

// It inlines a variable that is used once, in the next statement, and the resource then leaks.
Deno.test("the minifier keeps every `using`", async () => {
  const plain = await countUsing(BUNDLE_FLAGS.filter((flag) => flag !== "--minify"));
  assert.equal(await countUsing(BUNDLE_FLAGS), plain, "Close the one that it drops by hand");
});
