import assert from "node:assert/strict";
import { EXPOSED, range } from "../dataplane/packets/expect.ts";
import { service, startLab } from "../lab/mod.ts";
import { command } from "./helpers.ts";

Deno.test("diff finds any rule that was replaced under its own comment, and none that was not", async () => {
  const many = range(140).map((n) => ({
    host: { 4: `10.244.2.${n + 20}`, 6: `fd00:244::${n + 1}` },
  }));
  await using lab = await startLab([
    service("web", { endpoints: ["a1", "b1"], ...EXPOSED, sessionAffinity: "ClientIP" }),
    service("large", { endpoints: many }),
  ]);
  await lab.agent.stop();
  const diff = async (status) => (await command(lab, ["diff", ...lab.agent.args], status)).text;
  assert.match(await diff(0), /rules are as they should be/);

  const rules = async () =>
    JSON.parse(await lab.sh("node-a", "nft -j list table ip edgeproxy")).nftables
      .flatMap(({ rule }) => rule ?? []);
  const replace = (rule) =>
    lab.sh("node-a", "nft -j -f -", {
      stdin: JSON.stringify({ nftables: [{ replace: { rule } }] }),
    });
  const all = await rules();
  const plain = all.find(({ chain }) => chain === "postrouting");
  await replace({ ...plain, expr: [{ accept: null }] });
  assert.match(await diff(1), /postrouting/);

  // The expressions stay the same, and only one element of an anonymous map differs.
  const inline = all.find(({ expr }) => JSON.stringify(expr).includes('"set":[[0,'));
  await replace(JSON.parse(JSON.stringify(inline).replace('"set":[[0,', '"set":[[999,')));
  assert.ok((await diff(1)).includes(inline.chain));
  assert.doesNotMatch(await lab.sh("node-a", "nft list tables"), /diff/);
});
