/** Compares transactions as the agent sends them with the same JSON sent through nft. */
import assert from "node:assert/strict";
import * as fc from "fast-check";
import { Errno } from "../../mod/linux/libc.ts";
import { commandsOf, deleteTable } from "../../rules/nft/diff/edit.ts";
import { encodeBatch } from "../../rules/nft/netlink/batch.ts";
import { leaseCommands } from "../../rules/nft/render/precedence.ts";
import { kernel, runNft, startReconciler } from "../dataplane/own_kernel.ts";
import { kernelRules, must, sleep, until } from "../lab/mod.ts";
import { history, runs, settings } from "../rules/histories.ts";
import { NODE, service, slice } from "../rules/model.ts";
import { assertListingLoads, linesOf, throughNft } from "./nft_oracle.ts";

/** Returns what was sent for each transaction and any error, followed by the final ruleset. */
async function replay(transactions, send) {
  await runNft("flush ruleset");
  const outcomes = [];
  for (const commands of transactions) outcomes.push(await send(commands));
  return [...outcomes, await kernelRules("own")];
}

async function assertBothWaysAgree(transactions) {
  const direct = async (commands) => ({
    sent: linesOf(encodeBatch(commands)),
    error: await kernel.apply(commands).catch(({ reason }) => reason),
  });
  assert.deepEqual(await replay(transactions, direct), await replay(transactions, throughNft));
}

Deno.test("any history is sent as nft would send it, and leaves a listing that loads again", () =>
  fc.assert(
    fc.asyncProperty(history, settings, async (batches, settings) => {
      const sent = [];
      const faults = { apply: (commands) => (sent.push(commands), kernel.apply(commands)) };
      const nodePortAddresses = { primary: true, localhost: true, cidrs: [] };
      const rig = await startReconciler({
        settings: { ...settings, nodePortAddresses, relayPort: 1 },
        faults,
      });
      for (const batch of batches) {
        await rig.commit(batch);
        await rig.reconciler.applied.deleteRetired(Infinity);
      }
      await assertListingLoads();
      await assertBothWaysAgree([...sent, deleteTable("ip6")]);
    }),
    runs(20),
  ));

const KEY = (address) => [address, "inet_proto", "inet_service"];
const tableOf = (family, address) =>
  commandsOf({
    family,
    addTable: true,
    writeChains: ["a", "b".repeat(250)].map((name) => ({ name, rules: [] })),
    addSets: [
      { name: "verdicts", key: KEY(address), value: "verdict" },
      { name: "addresses", key: KEY(address).slice(1), value: address },
      { name: "ports", key: KEY(address), value: "inet_service" },
      { name: "pairs", key: [address, address], counted: true },
      { name: "single", key: [address] },
      { name: "relayed", key: ["inet_service"] },
    ],
  });

function editOf(family, address) {
  const port = fc.constantFrom("1", "255", "256", "65535");
  const protocol = fc.constantFrom("tcp", "udp", "sctp");
  const joined = (...fields) => fc.tuple(...fields).map((each) => each.join(" . "));
  const element = (set, key, value = fc.constant(undefined)) =>
    fc.record({ set: fc.constant(set), key, value });
  const verdict = fc.constantFrom("drop", "goto a", `goto ${"b".repeat(250)}`);
  const any = fc.oneof(
    element("verdicts", joined(address, protocol, port), verdict),
    element("addresses", joined(protocol, port), address),
    element("ports", joined(address, protocol, port), port),
    element("pairs", joined(address, address)),
    element("single", address),
    element("relayed", port),
  );
  const some = (maxLength) =>
    fc.uniqueArray(any, { maxLength, selector: ({ set, key }) => `${set} ${key}` });
  return fc.record({ family: fc.constant(family), add: some(8), remove: some(1) });
}

Deno.test("any elements are accepted or refused as through nft, and a refused batch changes nothing", () => {
  const v4 = fc.constantFrom("0.0.0.0", "10.0.100.9", "255.255.255.255");
  const v6 = fc.constantFrom("::", "fd00::1:0", "2001:db8:1:2:3:4:5:ffff");
  const edits = fc.array(fc.oneof(editOf("ip", v4), editOf("ip6", v6)), { maxLength: 2 });
  const tables = [...tableOf("ip", "ipv4_addr"), ...tableOf("ip6", "ipv6_addr")];
  return fc.assert(
    fc.asyncProperty(fc.array(edits, { minLength: 8 }), async (all) => {
      const transactions = all.map((each) => each.flatMap(commandsOf));
      await assertBothWaysAgree([tables, ...transactions.filter(({ length }) => length)]);
    }),
    runs(20),
  );
});

const nth = (i) => `10.${i >> 16}.${i >> 8 & 255}.${i & 255}`;
const many = (count) => Array.from({ length: count }, (_, i) => ({ set: "single", key: nth(i) }));

async function startWithTable() {
  await runNft("flush ruleset");
  await kernel.apply(tableOf("ip", "ipv4_addr"));
}

Deno.test("a refusal has the errno, and the first command that was refused", async () => {
  await startWithTable();
  const add = many(30_000);
  add[20_000] = { set: "single", key: "fd00::1" };
  const elements = commandsOf({ family: "ip", flushSets: ["pairs"], add });
  const { errno, command } = await kernel.check(elements);
  assert.deepEqual([errno, elements.indexOf(command)], [Errno.EINVAL, 1]);

  const chains = commandsOf({
    family: "ip",
    add: many(9000),
    deleteChains: ["a", "absent", "too"],
  });
  await assert.rejects(kernel.apply(chains), {
    errno: Errno.ENOENT,
    command: chains[1],
    message: "Could not flush chain ip edgeproxy absent: No such file or directory",
  });
});

Deno.test("a dry run changes nothing", async () => {
  await startWithTable();
  const before = await kernelRules("own");
  assert.equal(
    await kernel.check([...deleteTable("ip"), ...tableOf("ip6", "ipv6_addr")]),
    undefined,
  );
  assert.deepEqual(await kernelRules("own"), before);
});

Deno.test("a batch of many messages is one transaction, however many of them fail", async () => {
  const add = many(30_000);
  const absent = Array.from({ length: 3000 }, (_, i) => ({ set: `absent-${i}`, key: nth(i) }));
  const count = () => kernel.read("ip").sets.get("single").elements.size;
  await startWithTable();
  const failing = commandsOf({ family: "ip", add: add.concat(absent) });
  await assert.rejects(kernel.apply(failing), /No such file/);
  assert.equal(count(), 0);
  await kernel.apply(commandsOf({ family: "ip", add }));
  assert.equal(count(), add.length);
});

/** Counts the netfilter sockets that are in a multicast group. */
const listeners = () =>
  Deno.readTextFileSync("/proc/net/netlink").split("\n").map((line) => line.split(/\s+/))
    .filter(([, protocol, , groups]) => protocol === "12" && Number.parseInt(groups, 16)).length;

async function watching(test) {
  const [changes, stop] = [[], new AbortController()];
  const watch = (async () => {
    for await (const change of kernel.watch(stop.signal)) changes.push(change);
  })();
  try {
    await test(changes);
  } finally {
    stop.abort();
    await watch;
  }
}

Deno.test("the agent's own commits are not reported as another program's, whatever their size", async () => {
  const rig = await startReconciler({ objects: [NODE, service("web")] });
  await watching(async (changes) => {
    await rig.commit();
    await rig.commit([slice("web", ["10.244.2.1"])]);
    await rig.commit([slice("web", many(900).map(({ key }) => key))]);
    await runNft("table ip other { set s { type ipv4_addr; }; }");
    await rig.commit([slice("web", many(9).map(({ key }) => key))]);
    await sleep(200);
    assert.deepEqual(changes, []);
    await runNft("flush set ip edgeproxy cluster-ips");
    await until(() => changes, [{ certain: true }]);
  });
});

Deno.test("the monitor unsubscribes during a large transaction, and a commit in that time is not missed", async () => {
  await startWithTable();
  await watching(async (changes) => {
    assert.equal(listeners(), 1);
    const applying = kernel.apply(commandsOf({ family: "ip", add: many(30_000) }));
    for (let turns = 0; listeners(); turns++) {
      assert.ok(turns < 10_000, "The monitor stayed subscribed");
      await sleep(0);
    }
    new Deno.Command("nft", { args: ["add set ip edgeproxy extra { type mark; }"] }).outputSync();
    await applying;
    assert.equal(listeners(), 1);
    await until(() => changes, [{ certain: false }]);
  });
});

Deno.test("the lease is renewed and ended as nft would do it", async () => {
  const rig = await startReconciler();
  await rig.commit();
  const listing = () => must(["nft", "-s", "list", "ruleset"]);
  for (const [seconds, isStale] of [[55, false], [3, true], [0, false]]) {
    const commands = leaseCommands(["ip", "ip6"], seconds, isStale);
    await kernel.apply(commands);
    const direct = await listing();
    assert.deepEqual(
      direct.match(/ip6 timeout \d+s/)?.[0],
      seconds ? `ip6 timeout ${seconds}s` : undefined,
    );
    assert.deepEqual(linesOf(encodeBatch(commands)), (await throughNft(commands)).sent);
    assert.equal(direct, await listing());
  }
});
