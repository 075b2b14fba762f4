import assert from "node:assert/strict";
import { SCHEMA } from "../../mod/features.ts";
import { PAGE, withFreshTables } from "./reference.ts";
import { notes, write } from "./support.ts";

const page = Deno.readTextFileSync(PAGE);

Deno.test("the reference page is in step with the table", () => {
  // `deno fmt` pads the tables and wraps the lists.
  const unpadded = (text) =>
    text.replace(/\s+/g, " ").replace(/-{3,}/g, "---").split(/(?<=\|) (?=\|)/);
  assert.deepEqual(
    unpadded(page),
    unpadded(withFreshTables(page)),
    "run: deno run -A tests/config/reference.ts",
  );
  for (const { flag, field } of SCHEMA.all) {
    assert.ok(page.includes(field ? `\`${field}\`` : `\`--${flag}`), field ?? flag);
  }
});

Deno.test("the page's example reads with no warning", () => {
  const [, example] = /```yaml\n(.*?)```/s.exec(page);
  assert.deepEqual(notes("warn", `--config=${write(example)}`), []);
});

Deno.test("no two settings share a flag or a field", () => {
  for (const key of ["flag", "field"]) {
    const names = SCHEMA.all.flatMap((setting) => setting[key] ?? []);
    assert.equal(new Set(names).size, names.length);
  }
});
