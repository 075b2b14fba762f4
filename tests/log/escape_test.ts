import assert from "node:assert/strict";
import * as fc from "fast-check";
import { escapeControls, escapeLines } from "../../mod/log/mod.ts";
import { edgeproxyCommand, must, ROOT, run, service } from "../lab/mod.ts";

const HIDDEN = "\x1b\x7f\x9b\xad\u061c\u200b\u2028\u202e\u2066\u3164\ufe0f\ufeff\u{e0041}\u{1d173}";
const TEXT = `a${HIDDEN}\x1b[31m\nforged`;

function assertHarmless(output) {
  assert.deepEqual([...HIDDEN].filter((each) => output.includes(each)), [], output);
  assert.doesNotMatch(output, /^forged/m);
  assert.match(output, /\\u202e/);
}

Deno.test("what is invisible is spelt out, and other languages are left alone", () => {
  assert.match(escapeControls(`${TEXT}\ud800`), /^[ -~]+$/);
  assert.equal(escapeControls("\u{e0041}"), "\\udb40\\udc41");
  assert.equal(escapeControls("café 店 שלום 🛒"), "café 店 שלום 🛒");
});

Deno.test("JSON keeps its value and its layout", async () => {
  const unit = fc.oneof(
    fc.constantFrom(...HIDDEN, "\\", '"', "\n", "\ud800"),
    fc.string({ unit: "binary", maxLength: 1 }),
  );
  await fc.assert(fc.property(fc.string({ unit }), (text) => {
    const json = escapeLines(JSON.stringify({ [`${text}.`]: text }, null, "\t"));
    assert.deepEqual(JSON.parse(json), { [`${text}.`]: text });
    assert.equal(json.split("\n").length, 3);
  }));
});

Deno.test("arguments and files reach no output raw, as text or as JSON", async () => {
  // A flag's value may hold no C0 or C1 character.
  const folder = `${Deno.makeTempDirSync()}/${HIDDEN.slice(3)}`;
  Deno.mkdirSync(folder);
  const items = service("web", { endpoints: ["a1"] });
  Deno.writeTextFileSync(
    `${folder}/a.json`,
    JSON.stringify({ apiVersion: "v1", kind: "List", items }),
  );
  const output = async (...args) => {
    const { output } = await run([...edgeproxyCommand(), ...args]);
    assertHarmless(output);
    return output;
  };
  const services = ["services", "--manifests", folder];
  await output(...services);
  assert.equal(JSON.parse(await output(...services, "--output=json")).origin.location, folder);
  await output(`--${TEXT}`);
  Deno.writeTextFileSync(`${folder}/${HIDDEN.slice(0, 3)}.json`, "{");
  const broken = ["render", "--manifests", folder];
  await output(...broken);
  assert.ok(
    JSON.parse(await output(...broken, "--logging-format=json")).msg.includes(
      `${folder}/${HIDDEN.slice(0, 3)}`,
    ),
  );
});

Deno.test("on a terminal, print lets through its own colours and no others", async () => {
  const script = Deno.makeTempFileSync({ suffix: ".ts" });
  Deno.writeTextFileSync(
    script,
    `import { paint, print } from "${ROOT}/mod/log/terminal.ts";
    print([paint("green", ${JSON.stringify(TEXT)}) + ${JSON.stringify(TEXT)}]);`,
  );
  const command = `${Deno.execPath()} run -Aq --no-check --config ${ROOT}/deno.json ${script}`;
  const terminal = ["env", "-u", "NO_COLOR", "TERM=xterm", "script", "-qec", command, "/dev/null"];
  const safe = escapeControls(TEXT);
  assert.ok((await must(terminal)).includes(`\x1b[32m${safe}\x1b[0m${safe}\r\n`));
});
