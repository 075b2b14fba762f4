/** The types of nftables JSON admit only what the netlink encoder can send. */
import assert from "node:assert/strict";
import { ROOT, run } from "../../lab/shell.ts";

const UNENCODABLE = [
  "{ notrack: null }",
  '{ snat: { addr: "192.0.2.1" } }',
  'nft.equals(nft.dport, "http")',
  'nft.equals(nft.l4proto, "tcp")',
  'nft.equals(nft.iifname, nft.prefix("10.0.0.0/8"))',
  'nft.isIn(nft.concat(nft.mark, nft.dport), "marks")',
  '{ match: { op: "<", left: nft.dport, right: 1024 } }',
  '{ match: { op: "in", left: { ct: { key: "state" } }, right: "related" } }',
  "nft.dnat(nft.random(2), 80)",
  'nft.dnat("192.0.2.1", nft.anyOf(["80"]))',
  '{ mangle: { key: nft.mark, value: "192.0.2.1" } }',
];

Deno.test("a statement that the encoder does not know is a type error", async () => {
  const file = Deno.makeTempFileSync({ suffix: ".ts" });
  Deno.writeTextFileSync(
    file,
    `import * as nft from "${ROOT}/rules/nft/json.ts";
    export const statements: nft.Statement[] = [
      nft.equals(nft.l4proto, 6),
      ${UNENCODABLE.map((each) => `// @ts-expect-error: it must be refused.\n${each},`).join("\n")}
    ];`,
  );
  const { code, output } = await run([
    Deno.execPath(),
    "check",
    `--config=${ROOT}/deno.json`,
    file,
  ]);
  assert.equal(code, 0, output);
});
