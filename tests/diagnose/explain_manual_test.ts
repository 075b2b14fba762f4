import assert from "node:assert/strict";
import { ports, ROOT, service, startLab } from "../lab/mod.ts";

Deno.test("the manual's examples are what explain prints", async () => {
  const one = { families: [4], protocols: ["TCP"] };
  await using lab = await startLab([
    service("web", {
      ...one,
      endpoints: ["a2", "b1", "b2"].map((host, i) => ({ host, pod: `web-${i}`, ready: i < 2 })),
    }),
    service("shop", {
      ...one,
      endpoints: [{ host: "b2", pod: "shop-0" }],
      ingress: ["192.0.2.10"],
      externalTrafficPolicy: "Local",
      loadBalancerSourceRanges: ["10.250.0.0/24"],
    }),
    service("till", {
      ...one,
      endpoints: [{ host: "a1", pod: "till-0" }],
      ports: ports({ port: 80, targetPort: 8000 }, ["TCP"]),
    }),
  ]);
  const manual = Deno.readTextFileSync(`${ROOT}/docs/reference/explain.md`);
  const examples = [...manual.matchAll(/^# edgeproxy (.*)\n(\.\.\.\n)?([^`]*)/gm)];
  assert.ok(examples.length >= 3);
  for (const [, line, isCut, shown] of examples) {
    const { stdout } = await lab.agent.run(line.split(" "));
    assert.equal(isCut ? stdout.slice(-shown.length) : stdout, shown);
  }
});
