import assert from "node:assert/strict";
import { Errno } from "../../mod/linux/libc.ts";
import { Refusal } from "../../mod/linux/nftables/refusal.ts";
import { nftables } from "../../mod/linux/nftables/writer.ts";
import { checkFeatures } from "../../mod/setup/nft_features.ts";
import { edgeproxyCommand, requireIsolation, run } from "../lab/mod.ts";
import { messagesOf } from "./stand_in.ts";

requireIsolation();

/** Tests the real kernel, but refuses the matching commands as a kernel without them would. */
async function checkWithout(missing, families, needed = families, counters = false) {
  let checks = 0;
  const check = (commands) => {
    checks++;
    if (!commands.some((command) => missing.test(JSON.stringify(command)))) {
      return nftables.check(commands);
    }
    return Promise.resolve(new Refusal(Errno.ENOENT));
  };
  const isNeeded = (family) => needed.includes(family);
  return { ...await checkFeatures({ check }, families, isNeeded, counters), checks };
}

Deno.test("a kernel that has every feature needs only one dry run", async () => {
  const { usable, checks } = await checkWithout(/nothing/, ["ip", "ip6"]);
  assert.deepEqual({ usable, checks }, { usable: ["ip", "ip6"], checks: 1 });
});

Deno.test("each missing feature is named with its module and kernel option", async () => {
  const { findings, usable } = await checkWithout(/"(numgen|masquerade|fib)"/, ["ip6"]);
  assert.deepEqual(usable, []);
  assert.deepEqual(messagesOf(findings, "error").match(/nft_\w+ \(CONFIG_\w+\)/g), [
    "nft_masq (CONFIG_NFT_MASQ)",
    "nft_numgen (CONFIG_NFT_NUMGEN)",
    "nft_fib_ipv6 (CONFIG_NFT_FIB_IPV6)",
  ]);
});

Deno.test("counters are tested only when they are on", async () => {
  const errors = async (counters) =>
    messagesOf((await checkWithout(/counter/, ["ip"], ["ip"], counters)).findings, "error");
  assert.equal(await errors(false), "");
  assert.match(await errors(true), /nft_counter/);
});

Deno.test("a family without nftables is an error only where pods use it", async () => {
  for (const [lacking, other] of [["ip6", "ip"], ["ip", "ip6"]]) {
    const missing = new RegExp(`"family":"${lacking}"`);
    const spare = await checkWithout(missing, ["ip", "ip6"], [other]);
    assert.deepEqual([spare.usable, messagesOf(spare.findings, "error")], [[other], ""]);
    assert.match(messagesOf(spare.findings, "warning"), /Services will not be served/);
    const needed = await checkWithout(missing, ["ip", "ip6"]);
    assert.match(messagesOf(needed.findings, "error"), /^[^\n]*CONFIG_NF_TABLES_IPV[46][^\n]*$/);
  }
});

Deno.test("in a user namespace setup succeeds, and at most warns of affinity", async () => {
  const inUserNamespace = ["unshare", "--user", "--map-root-user", "--net"];
  const flags = ["--dry-run", "--conntrack-max-per-core=0"];
  const { code, output } = await run([
    ...inUserNamespace,
    ...edgeproxyCommand(),
    "setup",
    ...flags,
  ]);
  assert.equal(code, 0, output);
  const rewrite = "add table ip t; add chain ip t c; add rule ip t c ip daddr set 192.0.2.1";
  const refused = (await run([...inUserNamespace, "nft", "--check", rewrite])).code !== 0;
  assert.equal(/^warning .*header rewriting.*session affinity/m.test(output), refused, output);
});
