import assert from "node:assert/strict";
import { CniCache } from "../../mod/site/pods/cni_cache.ts";
import { Runtime, uidOf } from "./shop.ts";

const LONG_AGO = new Date("2020-01-01");
const NEXT_YEAR = new Date(Date.now() + 365 * 86_400_000);
const found = ({ directory }) =>
  Object.fromEntries(new CniCache(directory).read().map(({ uid, addresses }) => [uid, addresses]));
const podAt = (name, ...addresses) => ({ [uidOf(name)]: addresses });
const date = (path, time) => Deno.utimeSync(path, time, time);

Deno.test("a sandbox lives as long as its namespace, whatever the clock says", () => {
  const runtime = new Runtime();
  runtime.start("old", ["10.244.1.1"]);
  runtime.start("older runtime's", ["10.244.1.2"], { netns: undefined });
  runtime.losePower();
  date(runtime.start("web", ["10.244.1.3", "fd00:0:0::3"]), LONG_AGO);
  assert.deepEqual(found(runtime), podAt("web", "10.244.1.3", "fd00::3"));
});

Deno.test("where namespaces cannot be seen, an entry counts if it was written in this boot", () => {
  for (const netns of ["/nowhere/cni-1", "/proc/1/ns/net"]) {
    const runtime = new Runtime();
    date(runtime.start("old", ["10.244.1.1"], { netns }), LONG_AGO);
    date(runtime.start("clock went back", ["10.244.1.2"], { netns }), NEXT_YEAR);
    runtime.start("web", ["10.244.1.3"], { netns });
    assert.deepEqual(found(runtime), podAt("web", "10.244.1.3"));
  }
});

Deno.test("of entries that were never torn down, the newest has the pod and the address", () => {
  const runtime = new Runtime();
  date(runtime.start("web", ["10.244.1.1"]), LONG_AGO);
  date(runtime.start("db", ["10.244.1.2"]), LONG_AGO);
  runtime.start("web", ["10.244.1.2"]);
  assert.deepEqual(found(runtime), { ...podAt("web", "10.244.1.2"), ...podAt("db") });
});

Deno.test("a sandbox's main interface comes first, and loopback is no address", () => {
  const runtime = new Runtime();
  for (
    const [ifName, address] of [["eth0", "10.244.1.1"], ["net1", "192.0.2.1"], ["lo", "127.0.0.1"]]
  ) {
    runtime.start("web", [address], { containerId: "one", ifName });
  }
  assert.deepEqual(found(runtime), podAt("web", "10.244.1.1", "192.0.2.1"));
});

Deno.test("empty, torn, huge and foreign files are skipped, and a missing folder is empty", () => {
  const runtime = new Runtime();
  const whole = Deno.readTextFileSync(runtime.start("web", ["10.244.1.1"]));
  const litter = [
    "",
    "\0".repeat(500),
    whole.slice(0, -9),
    "null",
    "[".repeat(500_000),
    " ".repeat(2e6),
  ];
  litter.forEach((text, i) => Deno.writeTextFileSync(`${runtime.directory}/litter-${i}`, text));
  Deno.mkdirSync(`${runtime.directory}/folder`);
  runtime.start("podman's", ["10.88.0.2"], { cniArgs: undefined });
  runtime.start("odd", ["10.244.1.1; flush ruleset"]);
  assert.deepEqual(found(runtime), podAt("web", "10.244.1.1"));
  assert.deepEqual(found({ directory: "/nowhere" }), {});
  assert.throws(
    () => found({ directory: "/dev/null" }),
    /Cannot read the CNI cache in \/dev\/null/,
  );
});
