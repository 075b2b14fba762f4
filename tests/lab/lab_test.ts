import assert from "node:assert/strict";
import { address, FAMILIES, ROOT, run, service, startApiServer, startLab } from "./mod.ts";

for (const bridged of [false, true]) {
  Deno.test(`with no proxy, ${bridged ? "bridged" : "routed"} hosts reach each other`, async () => {
    await using lab = await startLab([], { start: false, bridged });
    for (const family of FAMILIES) {
      for (const protocol of ["tcp", "udp", "sctp"]) {
        for (const [from, to] of [["a1", "a2"], ["a3", "b1"], ["ext", "a1"], ["b2", "node-a"]]) {
          const { who, source, port } = await lab.probe(from, to, { family, protocol, port: 8081 });
          assert.deepEqual([who, source, port], [to, address(from, family), 8081]);
        }
      }
      assert.equal(await lab.connect("a1", "a2", { family }), "refused");
      assert.equal(await lab.connect("a1", "a2", { family, protocol: "udp" }), "refused");
      assert.equal(await lab.connect("a1", "web", { family, timeoutMs: 50 }), "timeout");
    }
  });
}

Deno.test("traffic that breaks is noticed", async () => {
  await using lab = await startLab([], { start: false });
  await assert.rejects(
    lab.unbroken("a1", "a2", () => lab.stopEchoes("a2"), { port: 8080 }),
    /requests from a1 to a2 failed/,
  );
});

Deno.test("the API server takes the lab's objects, and node-a can reach it", async () => {
  await using api = await startApiServer();
  const web = (endpoints) => service("web", { endpoints, nodePort: 30080, ingress: ["192.0.2.1"] });
  await using lab = await startLab(web(["a1"]), { api, start: false });
  await lab.apply(web(["a2"]));
  const slices = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";
  const { endpoints } = await api.call("GET", `${slices}/web-v6`);
  assert.deepEqual(endpoints[0].addresses, [address("a2", 6)]);
  assert.equal((await lab.get("node-a", "10.250.0.1", api.port, "/")).status, 400);
});

Deno.test("the lab refuses to start in a network that was not made for it", async () => {
  const script = 'await (await import("./tests/lab/mod.ts")).startLab()';
  const { code, stderr } = await run(["unshare", "--net", Deno.execPath(), "eval", script], {
    cwd: ROOT,
  });
  assert.notEqual(code, 0);
  assert.match(stderr, /only in namespaces of its own/);
});
