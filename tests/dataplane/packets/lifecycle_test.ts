import assert from "node:assert/strict";
import {
  address,
  FAMILIES,
  holdsRules,
  kernelRules,
  loadedRules,
  matchesRender,
  node,
  podCidr,
  service,
  sleep,
  startLab,
  until,
} from "../../lab/mod.ts";
import { writeAtomically } from "../../lab/shell.ts";
import { both, expectPackets, GATEWAY, range, UPLINK, VIA_NODE_PORT } from "./expect.ts";
import { commitsDuring, FOREIGN_TABLES, VARIETY } from "./variety.ts";

const unbrokenInBoth = (lab, action) =>
  lab.unbroken(
    "a3",
    "web",
    () => lab.unbroken("ext", "node-a", action, { family: 6, ...VIA_NODE_PORT }),
  );

Deno.test("a stop leaves the rules, and a restart updates them with no gap", async () => {
  await using lab = await startLab([VARIETY, service("doomed", { endpoints: ["a2"] })], {
    start: false,
  });
  await lab.sh("node-a", "nft -f -", { stdin: FOREIGN_TABLES });
  const before = await lab.sh("node-a", "nft list ruleset");
  await lab.agent.start();
  await unbrokenInBoth(lab, async () => {
    const running = await kernelRules();
    assert.equal((await lab.agent.stop("SIGTERM")).code, 0);
    assert.deepEqual(await kernelRules(), running);
    await lab.remove("doomed");
    await lab.apply(service("new", { endpoints: ["b2"] }));
    await lab.agent.start();
    await lab.settle();
    await lab.agent.start();
    await lab.settle();
  });
  await expectPackets(lab, [["a3", "doomed", "dropped"], ["a3", "new", "b2"]]);
  await matchesRender(lab);
  assert.doesNotMatch(lab.agent.log({ all: true }), /The kernel refuses/);
  assert.equal((await lab.agent.stop("SIGINT")).code, 0);
  await lab.sh("node-a", 'nft "delete table ip edgeproxy; delete table ip6 edgeproxy"');
  assert.equal(await lab.sh("node-a", "nft list ruleset"), before);
});

Deno.test("a restart brings both families up to date in one transaction", async () => {
  await using lab = await startLab([VARIETY, service("doomed", { endpoints: ["a2"] })]);
  await lab.agent.stop();
  await lab.remove("doomed");
  await lab.apply(service("new", { endpoints: ["b2"] }));
  const commits = await commitsDuring(lab, async () => {
    await lab.agent.start();
    await expectPackets(lab, [["a3", "new", "b2"], ["a3", "doomed", "dropped"]]);
  });
  assert.equal(commits.length, 1, commits.join("---"));
});

Deno.test("nothing is removed while the first list has not come", async () => {
  await using lab = await startLab(VARIETY);
  await lab.agent.stop();
  Deno.removeSync(lab.agent.stateDirectory, { recursive: true });
  const kubeconfig = `${lab.directory}/kubeconfig`;
  Deno.writeTextFileSync(
    kubeconfig,
    JSON.stringify({
      apiVersion: "v1",
      kind: "Config",
      "current-context": "silent",
      clusters: [{ name: "silent", cluster: { server: `http://${address("node-b")}:6443` } }],
      users: [{ name: "silent", user: {} }],
      contexts: [{ name: "silent", context: { cluster: "silent", user: "silent" } }],
    }),
  );
  const commits = await commitsDuring(lab, async () => {
    await lab.agent.start({
      args: ["--kubeconfig", kubeconfig, "--hostname-override", "node-a"],
      wait: false,
    });
    await until(() => lab.agent.log(), /refused/i);
    await sleep(500);
  });
  assert.deepEqual(commits, []);
  await expectPackets(lab, [["a3", "web", "a1 b1"]]);
});

Deno.test("a storm of changes drops no connection", async () => {
  const web = (i) =>
    service("web", {
      nodePort: 30080,
      endpoints: ["a1", "a2", "b1", "b2"].slice(i % 3, i % 3 + 1 + i % 4),
    });
  await using lab = await startLab(web(0));
  await unbrokenInBoth(lab, async () => {
    for (const i of range(24)) await lab.settle(web(i));
  });
  await matchesRender(lab);
});

Deno.test("render needs no privileges, changes nothing, and gives the same bytes in any order", async () => {
  await using lab = await startLab(VARIETY, { start: false });
  const powerless = ["setpriv", "--bounding-set=-all", "--inh-caps=-all", "--no-new-privs"];
  async function render() {
    const { code, stdout, stderr } = await lab.agent.run(["render", ...lab.agent.args], {
      wrapper: powerless,
    });
    assert.equal(code, 0, stderr);
    return stdout;
  }
  const rendered = await render();
  assert.equal(await lab.sh("node-a", "nft list ruleset"), "");
  assert.deepEqual([...Deno.readDirSync(lab.agent.stateDirectory)], []);

  const backwards = lab.objects.toReversed().map((object) => (
    object.endpoints ? { ...object, endpoints: object.endpoints.toReversed() } : object
  ));
  await lab.remove(backwards);
  await lab.apply(backwards);
  assert.equal(await render(), rendered);

  for (const _ of range(2)) await lab.sh("node-a", "nft -j -f -", { stdin: rendered });
  await holdsRules(await loadedRules(rendered));
  await expectPackets(lab, [["a3", "web", "a1 b1"], ["ext", "node-a", "a1 b1", VIA_NODE_PORT]]);
});

Deno.test("the rules work the same after `nft list ruleset` and `nft -f`", async () => {
  await using lab = await startLab(VARIETY);
  const chosen = await lab.connect("a3", "sticky");
  await lab.agent.stop();
  const [intact, listing] = [await kernelRules(), await lab.sh("node-a", "nft list ruleset")];
  await lab.sh("node-a", "nft -f -", { stdin: `flush ruleset\n${listing}` });
  await holdsRules(intact, { withinMs: 0 });
  await expectPackets(lab, [["a3", "web", "a1 b1"], ["a3", "empty", "refused"]]);
  await expectPackets(lab, [["a3", "sticky", chosen]], { families: [4], protocols: ["tcp"] });
  await lab.agent.start();
  await lab.settle();
  await matchesRender(lab);
});

Deno.test("a new address and new pod ranges of the Node are followed in place", async () => {
  const moved = { 4: "10.250.0.21", 6: "fd00:250::21" };
  await using lab = await startLab([VARIETY, service("near", { endpoints: ["a1"] })], {
    config: { detectLocalMode: "NodeCIDR" },
  });
  await lab.sh(
    "node-a",
    `ip address add ${moved[4]}/24 dev eth0; ip address add ${moved[6]}/64 dev eth0 nodad`,
  );
  const podCIDRs = FAMILIES.map((family) => podCidr("node-b", family));
  await lab.settle(node("node-a", { addresses: both(moved), podCIDRs }));
  await until(() => lab.connect("a3", moved, { ...VIA_NODE_PORT, family: 6 }), /^[ab]1$/);
  await expectPackets(lab, [
    ["ext", moved, "a1 b1", VIA_NODE_PORT],
    ["ext", "node-a", "refused", VIA_NODE_PORT],
    ["a3", "near", "a1", { seenAs: GATEWAY }],
  ]);
  await lab.remove(node());
  await lab.settle();
  await expectPackets(lab, [["a3", "near", "a1"]]);
  await lab.settle(node());
  await expectPackets(lab, [["ext", "node-a", "a1 b1", VIA_NODE_PORT], ["a3", "near", "a1", {
    seenAs: "a3",
  }]]);
});

Deno.test("a changed configuration file takes effect, or is refused, under traffic", async () => {
  await using lab = await startLab([VARIETY, service("far", { endpoints: ["b1"] })]);
  const { agent } = lab;
  const source = async () => (await lab.probe("a3", "far")).source;
  await unbrokenInBoth(lab, async () => {
    agent.writeConfig({ nftables: { masqueradeAll: true, masqueradeBit: 5 } });
    await until(source, UPLINK[4]);

    const accepted = await kernelRules();
    agent.writeConfig({ clusterCIDR: "10.244.0.0/99" });
    await until(() => agent.log(), /10\.244\.0\.0\/99/);
    const logged = agent.log().length;
    writeAtomically(agent.configFile, "{ not: [yaml");
    await until(() => agent.log().slice(logged), /config\.json/);
    assert.deepEqual(await kernelRules(), accepted);
    assert.equal(await agent.health(), 200);

    agent.writeConfig();
    agent.signal("SIGHUP");
    await until(source, address("a3"));
  });
  await matchesRender(lab);
  assert.ok(agent.running);
});
