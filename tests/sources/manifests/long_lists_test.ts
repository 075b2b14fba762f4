/** A list that is read in pieces must give the same result as js-yaml gives for the whole text. */
import assert from "node:assert/strict";
import * as fc from "fast-check";
import { CORE_SCHEMA, dump, load, mergeTag } from "js-yaml";
import { Pacer } from "../../../mod/async/pacer.ts";
import { MAX_PARSED_VALUES } from "../../../mod/files/yaml/size.ts";
import { describeError } from "../../../mod/log/mod.ts";
import { DocumentParser, LongList } from "../../../mod/sources/manifests/documents.ts";
import { ManifestFile } from "../../../mod/sources/manifests/manifest_file.ts";
import { blockItems, blockList, folderOf, service } from "./samples.ts";

async function read(text) {
  using folder = folderOf({ "all.yaml": text });
  return await ManifestFile.read(`${folder.path}/all.yaml`, "node-a", new Pacer());
}

async function assertReadsInPieces(text, form) {
  const { value } = await new Pacer().run(new DocumentParser().parse({ text, firstLine: 1 }));
  const [list] = value.items ?? value;
  assert.ok(list instanceof LongList, form);
  const pieces = [...list.pieces];
  assert.ok(pieces.length > 1, form);
  const items = pieces.flatMap((piece) => piece.value);
  const whole = load(text, { schema: CORE_SCHEMA.withTags(mergeTag), json: true });
  assert.deepEqual(value.items ? { ...value, items } : items, whole, form);
}

const services = (count) => Array.from({ length: count }, (_, i) => service(`s${i}`));
const lineWith = (text, part) => text.slice(0, text.indexOf(part)).split("\n").length;
const listOf = (items) => ({ metadata: { items: [1] }, items, kind: "List" });

const FORMS = {
  "kubectl's YAML": (items) => dump(listOf(items), { seqNoIndent: true }),
  "indented items": (items) => `%YAML 1.2\n--- # ours\n\n${dump(listOf(items))}...\n`,
  "an indented document": (items) => dump(listOf(items)).replace(/(^|\n)(?=[^\n])/g, "$1  "),
  "a bare sequence": (items) => dump(items),
  "flow style": (items) => dump(listOf(items), { flowLevel: 0 }),
  "flow items": (items) => dump(listOf(items), { flowLevel: 1 }),
  "JSON": (items) => JSON.stringify(listOf(items), null, "\t"),
  "JSON on one line": (items) => JSON.stringify(listOf(items)),
  "a JSON array": (items) => JSON.stringify(items, null, 2),
  "KYAML": (items) =>
    `---\n{\n  items: [ # it's "ours", ]\n${
      items.map((each) => `  ${JSON.stringify(each)}, # }, '\n`).join("")
    }  ],\n  kind: "List",\n}\n`,
};

Deno.test("a long list is cut only between its items, whatever its strings contain", async () => {
  const unit = fc.constantFrom(..."[]{},:#'\"\\\n -&*!?a", "\n- ", "\nitems:\n", ", ", " #", "é");
  const text = fc.string({ unit });
  const item = fc.dictionary(text, fc.oneof(text, fc.array(text)), { noNullPrototype: true });
  const property = fc.asyncProperty(fc.array(item, { minLength: 5 }), async (some) => {
    const padded = JSON.stringify([...some, { pad: "x".repeat(2000) }]);
    const items = Array.from({ length: 12 }, () => JSON.parse(padded)).flat();
    for (const [form, write] of Object.entries(FORMS)) {
      await assertReadsInPieces(write(items), form);
    }
  });
  await fc.assert(property, { seed: 1, numRuns: 8, endOnFailure: true });
});

Deno.test("plain text, comments and anchors do not hide where a list is cut", async () => {
  const flow = `{a: it's "so, b: x#y, c: &q "], [", d: fd00::1, e: !!str 'a'', ['}`;
  await assertReadsInPieces(`[${Array(600).fill(flow).join(",\n")}]`);
  const block = "# note\n\n-\n  a: |+\n    - text\n\n# - b\n- - nested\n";
  await assertReadsInPieces(`"items" : # all\n${block.repeat(600)}kind: List`);
});

Deno.test("aliases and merge keys reach across the pieces of a list", async () => {
  const uses = (n) => Array(n).fill("{<<: *both, name: *name, list: *both, *name : *last}");
  const items = [
    "&first {a: 1}",
    "&both [*first, *head]",
    "&last null",
    ...uses(600),
    "{<<: *first, old: *name, new: &name later, last: &last [*last2]}",
    ...uses(600),
  ];
  const head = "x: &head {b: &name web, c: &last2 2}\n";
  await assertReadsInPieces(`${head}items:\n${blockItems(items)}y: *head\n`);
  const redefined = await read(
    `${head}items:\n${blockItems(["*head", ...items])}y: &head other\nkind: List`,
  );
  assert.match(redefined.faults[0].message, /unidentified alias "head"/);
  await assertReadsInPieces(`${head}items: [${items.join(",\n  ")}]\ny: *head\n`);
});

Deno.test("a list may exceed the limits on one object, in every form", async () => {
  const filler = { kind: "Pod", commas: ",".repeat(MAX_PARSED_VALUES / 100) };
  const items = [...Array.from({ length: 110 }, () => structuredClone(filler)), load(service("a"))];
  for (const [form, write] of Object.entries(FORMS)) {
    const { faults, objects } = await read(write(items));
    assert.deepEqual([faults, [...objects.keys()]], [[], ["Service default/a"]], form);
  }
});

Deno.test("a long typed list, with any line ends, gives all its objects", async () => {
  const text = blockList(services(3000)).replaceAll("  kind: Service\n", "")
    .replace("kind: List", "kind: ServiceList");
  for (const end of ["\n", "\r\n", "\r"]) {
    const broken = text.replace(/port: 80\n(?=kind)/, "port: 0\n");
    const { faults, objects } = await read(broken.replaceAll("\n", end));
    assert.equal(objects.size, 2999);
    assert.match(faults[0].message, new RegExp(`:${lineWith(broken, "port: 0")}: `));
  }
});

Deno.test("an error in a long list names its line, and bad syntax discards the whole list", async () => {
  const texts = services(600);
  const yaml = blockList(texts);
  const json = JSON.stringify({ items: texts.map((each) => load(each)), kind: "List" }, null, 1);
  const cases = [
    [yaml, "name: s400\n", "name: S400\n", 599],
    [json, '"s400"', '"S400"', 599],
    [yaml, "name: s400\n", "name: s400: x\n", 0],
    [yaml, "name: s400\n", "name: *s400\n", 0],
    [yaml, "kind: List", "kind: List: x", 0],
    [yaml, "kind: List", "kind: 7", 0],
    [json, '"kind": "List"', '"kind": 7', 0],
    [json, '"s400"', '"s400"]', 0],
    [json, '"s400"', 's400" ""{', 0],
  ];
  for (const [good, from, to, count] of cases) {
    const text = good.replace(from, to);
    const { faults, objects } = await read(text);
    assert.equal(objects.size, count, to);
    assert.match(describeError(faults[0]), new RegExp(`:${lineWith(text, to)}: `), to);
  }
  for (const end of [json.indexOf('"s400"'), json.indexOf('],\n "kind'), json.length - 1]) {
    const file = await read(json.slice(0, end));
    assert.deepEqual([file.objects.size, file.mayHide("Service default/s1")], [0, true]);
    assert.match(describeError(file.faults[0]), /Fix the YAML or JSON/);
  }
});

Deno.test("of two long lists under one key, the last counts", async () => {
  const { objects } = await read(
    `${blockList(services(600))}items:\n${blockItems([service("b")])}`,
  );
  assert.deepEqual([...objects.keys()], ["Service default/b"]);
});
