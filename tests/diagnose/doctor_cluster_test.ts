import assert from "node:assert/strict";
import { API_ADDRESS, sharedApiServer } from "../lab/mod.ts";
import { preparedLab, problems } from "./doctor.ts";

const labWithCluster = async () => preparedLab({ api: await sharedApiServer() }, []);

async function assertFinds(lab, flags, check, message) {
  const found = await problems(lab, { flags });
  assert.match(
    found.find((each) => each.check === check)?.message ?? JSON.stringify(found),
    message,
  );
  return found;
}

const withKubeconfig = (lab, fields) => ["--kubeconfig", lab.api.writeKubeconfig("trial", fields)];

Deno.test("doctor accepts kube-proxy's account, and finds a wrong node name", async () => {
  await using lab = await labWithCluster();
  assert.deepEqual(await problems(lab), []);
  await assertFinds(lab, ["--hostname-override=node-z"], "node", /no Node named "node-z"/);
});

Deno.test("doctor finds expired credentials", async () => {
  await using lab = await labWithCluster();
  const token = [{ alg: "RS256" }, { exp: 1_600_000_000 }, {}]
    .map((part) => btoa(JSON.stringify(part)).replaceAll("=", "")).join(".");
  const flags = withKubeconfig(lab, { user: { token } });
  await assertFinds(lab, flags, "credentials", /expired at 2020-09-13/);
});

Deno.test("doctor finds missing RBAC", async () => {
  await using lab = await labWithCluster();
  const flags = withKubeconfig(lab, { user: { token: lab.api.tokens.nobody } });
  await assertFinds(lab, flags, "rbac", /watch endpointslices.*list services/);
});

Deno.test("doctor finds a wrong clock", async () => {
  await using lab = await labWithCluster();
  // The machine's clock cannot be moved, so a relay moves the server's instead.
  await using relay = Deno.serve(
    { hostname: API_ADDRESS, port: 0, onListen() {} },
    async (request) => {
      const { pathname, search } = new URL(request.url);
      const body = request.method === "POST" ? await request.json() : undefined;
      const answer = await lab.api.call(request.method, pathname + search, body);
      const date = new Date(Date.now() + 3_600_000).toUTCString();
      return Response.json(answer, { headers: { date } });
    },
  );
  const server = `http://${API_ADDRESS}:${relay.addr.port}`;
  await assertFinds(lab, withKubeconfig(lab, { cluster: { server } }), "clock", /3\d{3} s behind/);
});

Deno.test("before any agent has run, doctor takes the Service range from the cluster", async () => {
  await using lab = await labWithCluster();
  await lab.sh("node-a", "ip route delete default");
  await assertFinds(lab, [], "service-route", /10\.96\.0\.1/);
});
