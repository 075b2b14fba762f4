import assert from "node:assert/strict";
import { Errno } from "../../mod/linux/libc.ts";
import { Refusal } from "../../mod/linux/nftables/refusal.ts";
import { nftables } from "../../mod/linux/nftables/writer.ts";
import { proveFeatures } from "../../mod/setup/nft_proofs.ts";
import { edgeproxyCommand, requireIsolation, run } from "../lab/mod.ts";
import { said } from "./stand_in.ts";

requireIsolation();

/** The real kernel, except that it refuses the commands that match, as one without them does. */
async function proveWithout(missing, families, needed = families, counters = false) {
  let checks = 0;
  const check = (commands) => {
    checks++;
    if (!commands.some((command) => missing.test(JSON.stringify(command)))) {
      return nftables.check(commands);
    }
    return Promise.resolve(new Refusal(Errno.ENOENT));
  };
  const isNeeded = (family) => needed.includes(family);
  return { ...await proveFeatures({ check }, families, isNeeded, counters), checks };
}

Deno.test("a kernel that has every feature is proven by one check-load", async () => {
  const { usable, checks } = await proveWithout(/nothing/, ["ip", "ip6"]);
  assert.deepEqual({ usable, checks }, { usable: ["ip", "ip6"], checks: 1 });
});

Deno.test("each missing feature is named with its module and kernel option", async () => {
  const { findings, usable } = await proveWithout(/"(numgen|masquerade|fib)"/, ["ip6"]);
  assert.deepEqual(usable, []);
  assert.deepEqual(said(findings, "error").match(/nft_\w+ \(CONFIG_\w+\)/g), [
    "nft_masq (CONFIG_NFT_MASQ)",
    "nft_numgen (CONFIG_NFT_NUMGEN)",
    "nft_fib_ipv6 (CONFIG_NFT_FIB_IPV6)",
  ]);
});

Deno.test("counters are asked of the kernel only when they are on", async () => {
  const errors = async (counters) =>
    said((await proveWithout(/counter/, ["ip"], ["ip"], counters)).findings, "error");
  assert.equal(await errors(false), "");
  assert.match(await errors(true), /nft_counter/);
});

Deno.test("a family without nftables is an error only where pods use it", async () => {
  for (const [lacking, other] of [["ip6", "ip"], ["ip", "ip6"]]) {
    const missing = new RegExp(`"family":"${lacking}"`);
    const spare = await proveWithout(missing, ["ip", "ip6"], [other]);
    assert.deepEqual([spare.usable, said(spare.findings, "error")], [[other], ""]);
    assert.match(said(spare.findings, "warning"), /Services will not be served/);
    const needed = await proveWithout(missing, ["ip", "ip6"]);
    assert.match(said(needed.findings, "error"), /^[^\n]*CONFIG_NF_TABLES_IPV[46][^\n]*$/);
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
