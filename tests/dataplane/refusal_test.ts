import assert from "node:assert/strict";
import { UnsuitableKernel } from "../../mod/dataplane/reconciler.ts";
import { Errno } from "../../mod/linux/libc.ts";
import { Refusal } from "../../mod/linux/nftables/refusal.ts";
import * as nft from "../../rules/nft/json.ts";
import { kernelRules } from "../lab/mod.ts";
import { service, slice } from "../rules/model.ts";
import { kernel, runNft, startReconciler } from "./own_kernel.ts";

const REFUSED_ADDRESS = "10.244.6.66";

/** No valid Service makes a healthy kernel fail, so this corrupts the commands that match. */
function failingOn(pattern) {
  const matches = (value) => pattern.test(JSON.stringify(value));
  const spoilt = ({ rule, element }) =>
    rule
      ? { rule: { ...rule, expr: [nft.jump("absent")] } }
      // A port is too short for the map.
      : {
        element: {
          ...element,
          elem: element.elem.map((each) =>
            Array.isArray(each) && matches(each) ? [each[0], 1] : each
          ),
        },
      };
  const spoil = (commands) =>
    commands.map((each) => each.add && matches(each) ? { add: spoilt(each.add) } : each);
  const faults = {
    dryRuns: 0,
    apply: (all) => kernel.apply(spoil(all)),
    async check(all) {
      faults.dryRuns++;
      const sent = spoil(all);
      const refusal = await kernel.check(sent);
      return refusal && new Refusal(refusal.errno, all[sent.indexOf(refusal.command)]);
    },
  };
  return faults;
}

const services = (count, fields) =>
  Array.from({ length: count }, (_, i) => [
    service(`s${i}`, { clusterIPs: [`10.96.${i >> 8}.${i & 255}`], ...fields }),
    slice(`s${i}`, ["10.244.2.1"]),
  ]).flat();

Deno.test("Services that the kernel refuses in a first load are named, with no search, and left out", async () => {
  const faults = failingOn(/10\.244\.6\.66/);
  const objects = [
    ...services(450),
    slice("s7", [REFUSED_ADDRESS]),
    slice("s400", [REFUSED_ADDRESS]),
  ];
  const rig = await startReconciler({ objects, faults });
  await rig.commit();
  // Each takes five: one with no Service, one for affinity, one for the element, two for itself.
  assert.equal(faults.dryRuns, 10);
  assert.deepEqual([...rig.reconciler.desired.leftOut.keys()], ["default/s7", "default/s400"]);
  const [problem] = rig.reconciler.desired.ruleset.problemsOf("default/s7");
  assert.equal(problem.reason, "RejectedByKernel");
  assert.match(problem.message, /add element ip edgeproxy address-0: Invalid argument/);
  await rig.assertEqualsFullLoad(["default/s7", "default/s400"]);
});

Deno.test("a refused rule leaves out the Service that needs its chain", async () => {
  const large = slice("s1", [
    REFUSED_ADDRESS,
    ...Array.from({ length: 200 }, (_, i) => `10.244.3.${i}`),
  ]);
  const faults = failingOn(/"dnat".*10\.244\.6\.66/);
  const rig = await startReconciler({ objects: services(3), faults });
  await rig.commit();
  await rig.commit([large, slice("s2", ["10.244.2.2"])]);
  assert.match(rig.reconciler.desired.leftOut.get("default/s1"), /add rule ip edgeproxy pick-for-/);
  await rig.assertEqualsFullLoad(["default/s1"]);
});

Deno.test("the rest of a refused change is committed, and the Service returns once fixed", async () => {
  const faults = failingOn(/10\.244\.6\.66/);
  const rig = await startReconciler({ objects: services(3), faults });
  await rig.commit();
  await rig.commit([slice("s0", ["10.244.2.2"]), slice("s1", [REFUSED_ADDRESS])]);
  await rig.assertEqualsFullLoad(["default/s1"]);

  assert.equal((await rig.commit([slice("s2", ["10.244.2.3"])])).scope, "partial");
  await rig.commit([slice("s1", ["10.244.2.4"])]);
  assert.deepEqual(rig.reconciler.desired.ruleset.problemsOf("default/s1"), []);
  await rig.assertEqualsFullLoad();
});

Deno.test("a kernel that refuses the affinity rules serves those Services without", async () => {
  const objects = services(3, { affinitySeconds: 60 });
  const rig = await startReconciler({ objects, faults: failingOn(/@affinity/) });
  await rig.commit();
  assert.equal(
    rig.reconciler.desired.ruleset.problemsOf("default/s2")[0].reason,
    "AffinityUnavailable",
  );
  assert.equal((await kernelRules("own")).filter((line) => / address-0 /.test(line)).length, 3);
});

Deno.test("a kernel that refuses everything keeps the last good rules", async () => {
  await (await startReconciler({ objects: services(3) })).commit();
  await runNft("flush chain ip edgeproxy pick-8");
  const before = await kernelRules("own");
  const rig = await startReconciler({ faults: failingOn(/numgen/), keep: true });
  await assert.rejects(rig.commit(), UnsuitableKernel);
  assert.deepEqual(await kernelRules("own"), before);
});

/** Fails with `errno` while `left` is above zero, whatever is asked. */
function failingAWhile(errno) {
  const fault = { left: 0 };
  const refusal = (all) => fault.left-- > 0 && new Refusal(errno, all.at(-1));
  fault.apply = async (all) => {
    const error = refusal(all);
    if (error) throw error;
    await kernel.apply(all);
  };
  fault.check = async (all) => refusal(all) || await kernel.check(all);
  return fault;
}

for (const name of ["ENOMEM", "ENOBUFS"]) {
  Deno.test(`${name} costs no Service and no affinity, however long it lasts`, async () => {
    const faults = failingAWhile(Errno[name]);
    const objects = services(3, { affinitySeconds: 60 });
    const rig = await startReconciler({ objects, faults });
    await rig.commit();
    for (let failures = 1; failures < 16; failures++) {
      faults.left = failures;
      let changes = [slice("s1", [`10.244.3.${failures}`])];
      while (!await rig.commit(changes).catch(() => false)) changes = [];
      faults.left = 0;
      assert.equal(rig.reconciler.desired.hasRefusals, false, `After ${failures} failures`);
      await rig.assertEqualsFullLoad();
    }
  });
}

/**
 * Fails every write until `checksLeft` dry runs have been made, and fails the last of those too.
 */
function failingUntilADryRun() {
  const shortage = (all) => new Refusal(Errno.ENOMEM, all.at(-1));
  const fault = {
    checksLeft: 0,
    apply: (all) => fault.checksLeft > 0 ? Promise.reject(shortage(all)) : kernel.apply(all),
    check: (all) => --fault.checksLeft === 0 ? Promise.resolve(shortage(all)) : kernel.check(all),
  };
  return fault;
}

for (const [what, checks] of [["affinity", 2], ["a Service", 3]]) {
  Deno.test(`a shortage that strikes the dry run of ${what} does not get it left out`, async () => {
    const faults = failingUntilADryRun();
    const objects = services(3, { affinitySeconds: 60 });
    const rig = await startReconciler({ objects, faults });
    await rig.commit();
    faults.checksLeft = checks;
    let changes = [slice("s1", ["10.244.3.1"])];
    while (!await rig.commit(changes).catch(() => false)) changes = [];
    assert.ok(faults.checksLeft <= 0);
    await rig.assertEqualsFullLoad();
  });
}

for (const [what, pattern] of [["A Service", /10\.244\.6\.66/], ["Affinity", /@affinity/]]) {
  Deno.test(`${what} comes back unchanged once the kernel takes it`, async () => {
    let isRefused = true;
    const faults = failingOn({ test: (text) => isRefused && pattern.test(text) });
    const objects = [...services(3, { affinitySeconds: 60 }), slice("s1", [REFUSED_ADDRESS])];
    const rig = await startReconciler({ objects, faults });
    await rig.commit();
    assert.deepEqual([
      rig.reconciler.desired.hasRefusals,
      await rig.reconciler.desired.reconsider(rig.dataplane),
    ], [true, false]);
    isRefused = false;
    assert.equal(await rig.reconciler.desired.reconsider(rig.dataplane), true);
    await rig.commit();
    assert.equal(rig.reconciler.desired.hasRefusals, false);
    await rig.assertEqualsFullLoad();
  });
}

const KEY = "ipv4_addr . inet_proto . inet_service";
const STRANGE_TABLES = {
  "a map of another type": "map port { type ipv4_addr : mark; }",
  "a map with a size limit": `map address-0 { type ${KEY} : ipv4_addr; size 1; }`,
  "a set of intervals":
    "set cluster-ips { type ipv4_addr; flags interval; elements = { 10.0.0.0/8 } }",
  "sets of no use, whose keys are of other types": `set a { type mark; elements = { 1 } }
    set b { type inet_service . inet_proto; elements = { 8080 . tcp } }`,
  "a catch-all verdict": `map frontends { type ${KEY} : verdict; elements = { * : drop } }`,
  "a chain on another hook": "chain output { type filter hook input priority 0; policy drop; }",
  "a hooked chain that we have unhooked": "chain services { type filter hook input priority 0; }",
  "chains and maps of no use": `chain a { }; chain b { jump a; }
    map c { type ipv4_addr : verdict; elements = { 10.0.0.1 : goto b } }`,
};
for (const [what, content] of Object.entries(STRANGE_TABLES)) {
  Deno.test(`a table of ours with ${what} is repaired`, async () => {
    const rig = await startReconciler({ objects: services(3) });
    await runNft(`table ip edgeproxy {\n${content}\n}`);
    await rig.commit();
    assert.deepEqual(rig.refusals, []);
    await rig.assertEqualsFullLoad();
  });
}

Deno.test("a change is not lost when rendering it throws", async () => {
  const rig = await startReconciler({ objects: services(3) });
  await rig.commit();
  rig.state.slicesOf = () => {
    throw new RangeError("Out of memory");
  };
  await assert.rejects(rig.commit([slice("s1", ["10.244.2.7"])]), RangeError);
  delete rig.state.slicesOf;
  await rig.commit();
  await rig.assertEqualsFullLoad();
});
