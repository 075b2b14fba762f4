import assert from "node:assert/strict";
import { service, startLab } from "../lab/mod.ts";
import { command } from "./helpers.ts";

Deno.test("endpoints are shown with their pods' names, from saved state too", async () => {
  const endpoints = [
    { host: "a1", pod: "web-0" },
    { host: "a2", pod: "web-1", ready: false },
    "b1",
  ];
  await using lab = await startLab([service("web", { endpoints })]);
  assert.match(
    (await command(lab, ["services", "web.default.svc"])).text,
    /10.244.1.11:8080 web-0 .*10.244.2.11:8080 10.244.1.12:8080 \(unused: not ready\) web-1/,
  );
  assert.match(
    (await command(lab, ["explain", "web.default.svc.cluster.local.:80"])).text,
    /10.244.1.11:8080 \(web-0\) on node-a/,
  );

  await lab.agent.stop();
  const saved = ["explain", "web", "--source=saved", ...lab.agent.args, "-o", "json"];
  const pods = (await command(lab, saved)).endpoints.map(({ pod }) => pod);
  assert.deepEqual(pods, ["web-0", undefined, "web-1"]);
});
