import assert from "node:assert/strict";
import { prepareNode } from "../../mod/setup/setup.ts";
import { must } from "../lab/mod.ts";
import { FakeHost, messagesOf } from "./stand_in.ts";

/** The drive is ext4, since a kernel without modules seldom has iso9660 or vfat. */
async function attachDrive(node, metadata, label = "config-2") {
  node.write("content/openstack/latest/meta_data.json", metadata);
  const [image, content] = [`${node.root}/drive.img`, `${node.root}/content`];
  await must(["mke2fs", "-q", "-t", "ext4", "-L", label, "-d", content, image, "4M"]);
  const device = (await must(["losetup", "--find", "--show", image])).trim();
  node.write("sys/class/block/vdb/size", 8192);
  Deno.mkdirSync(`${node.root}/dev`);
  Deno.symlinkSync(device, `${node.root}/dev/vdb`);
  return { image, device, [Symbol.asyncDispose]: () => must(["losetup", "--detach", device]) };
}

const setUp = (node, options) =>
  prepareNode(node.settings(), { sysRoot: node.root, configDrive: true, ...options });

Deno.test("the config drive's name becomes the agent's, and the drive is only read", async () => {
  using node = new FakeHost();
  await using drive = await attachDrive(node, '{"name": "Edge-7", "hostname": "edge-7.novalocal"}');
  const before = await must(["cksum", drive.image]);

  assert.match(messagesOf(await setUp(node, { dryRun: true }), "planned"), /edge-7/);
  await setUp(node, { configDrive: false });
  assert.notEqual(node.settings().rules.nodeName, "edge-7");

  const mask = Deno.umask(0o077);
  await setUp(node).finally(() => Deno.umask(mask));
  assert.equal(node.settings().rules.nodeName, "edge-7");
  assert.equal(Deno.statSync(`${node.root}/state/node-name`).mode & 0o777, 0o644);
  assert.equal(messagesOf(await setUp(node), "changed"), "");
  assert.equal(await must(["cksum", drive.image]), before);
  assert.ok(!Deno.readTextFileSync("/proc/self/mounts").includes(`${drive.device} `));
});

Deno.test("a link in the agent's folder is replaced, not written through", async () => {
  using node = new FakeHost({ precious: "kept", "state/state": "" });
  await using _drive = await attachDrive(node, '{"name": "Edge 7", "hostname": "edge-7"}');
  Deno.symlinkSync(`${node.root}/precious`, `${node.root}/state/node-name`);
  await setUp(node);
  assert.deepEqual([node.read("precious"), node.read("state/node-name")], ["kept", "edge-7"]);
});

Deno.test("a missing or unusable config drive is an error, and the old name stays", async () => {
  const cases = [
    ['{"name": "edge-7"}', "other", /label config-2.*--hostname-override/],
    ['{"name": ', "config-2", /meta_data\.json on .*JSON/],
    ['{"uuid": "1"}', "CONFIG-2", /neither "name" nor "hostname"/],
  ];
  for (const [metadata, label, complaint] of cases) {
    using node = new FakeHost({ "state/node-name": "old" });
    await using _drive = await attachDrive(node, metadata, label);
    assert.match(messagesOf(await setUp(node), "error"), complaint);
    assert.equal(node.read("state/node-name"), "old");
  }
});
