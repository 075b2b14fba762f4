import assert from "node:assert/strict";
import { writeProgram } from "../../mod/build/program.ts";
import { run } from "../lab/shell.ts";

// With deno standing in for denort the result does not run, but all that is added to it is real.
Deno.env.set("DENORT_BIN", Deno.execPath());

Deno.test("the compiled form is the same at another time, in another folder", async () => {
  const folders = [Deno.makeTempDirSync(), Deno.makeTempDirSync({ prefix: "a-longer-name-" })];
  try {
    for (const folder of folders) {
      await writeProgram(folder, { architecture: Deno.build.arch, folder, form: "compiled" });
    }
    const { code, output } = await run(["cmp", ...folders.map((each) => `${each}/edgeproxy`)]);
    assert.equal(code, 0, output);
  } finally {
    for (const folder of folders) Deno.removeSync(folder, { recursive: true });
  }
});
