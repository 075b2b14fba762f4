import assert from "node:assert/strict";
import { must, ROOT, run } from "../lab/mod.ts";
import { artifacts } from "./artifacts.ts";
import { bind, scratchRoot } from "./root_filesystems.ts";

Deno.test("the encoder's and the packet tests pass beside Debian 13's nft, with the program that ships", async () => {
  const { release } = artifacts();
  const { denoDir } = JSON.parse(await must([Deno.execPath(), "info", "--json"]));
  const root = await scratchRoot("debian13");
  for (const folder of ["/proc", "/sys", "/dev"]) await bind(root, folder);
  await bind(root, ROOT, "/srv/checkout");
  await bind(root, release, "/srv/release");
  await bind(root, denoDir, "/srv/cache");
  await bind(root, Deno.execPath(), "/usr/local/bin/deno");
  const inside = (script) =>
    run([
      ...["chroot", root, "env", "-i", "PATH=/usr/local/bin:/usr/sbin:/usr/bin"],
      ...["DENO_DIR=/srv/cache", "EDGEPROXY_BIN=/srv/release/edgeproxy", "NO_COLOR=1"],
      // It decides where in the cache packages are.
      ...["NPM_CONFIG_REGISTRY"].filter((name) => Deno.env.has(name))
        .map((name) => `${name}=${Deno.env.get(name)}`),
      ...["sh", "-ec", script],
    ], { timeoutMs: 540_000 });

  const { output: version } = await inside("nft --version");
  assert.match(version, / v1\.1\./);
  const { code, output } = await inside(`cd /srv/checkout
    deno task test tests/dataplane/packets tests/linux/encoder_test.ts tests/linux/batch_test.ts \\
      tests/vip/tables_test.ts --jobs 2`);
  assert.equal(code, 0, output);
  assert.match(output, /^[1-9]\d* passed, 0 failed$/m);
  const [, count] = output.match(/^(\d+) passed/m);
  console.log(`Tests beside ${version.trim()}: ${count}`);
});
