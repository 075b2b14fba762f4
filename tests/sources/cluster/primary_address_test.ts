/** The Node's address is on a tunnel, and the default route's address is a public one. */
import assert from "node:assert/strict";
import { NODE_PORT } from "../../dataplane/packets/expect.ts";
import { node, service, sharedApiServer, startLab, until } from "../../lab/mod.ts";
import { anotherBoot, isSaved } from "../../state/reboot.ts";

const api = await sharedApiServer();
const [OWN, NEXT_LEASE, PUBLIC] = ["10.99.0.1", "10.99.0.2", "node-a"];
const tunnelWith = (ip) => `ip link add wg0 up type bridge; ip address add ${ip}/24 dev wg0`;
const at = (lab, ip) => lab.connect("ext", ip, { port: NODE_PORT, timeoutMs: 200 });

async function labWithTunnel() {
  const web = service("web", { endpoints: ["b1"], nodePort: NODE_PORT });
  const lab = await startLab([web, node("node-a", { addresses: [OWN] })], { api, start: false });
  await lab.sh("node-a", tunnelWith(OWN));
  await lab.agent.start();
  await until(() => at(lab, OWN), "b1");
  return lab;
}

Deno.test("when the tunnel goes, no other interface gets its NodePorts, and that is logged", async () => {
  await using lab = await labWithTunnel();
  assert.equal(await at(lab, PUBLIC), "refused");
  await lab.sh("node-a", "ip link del wg0");
  await until(() => lab.agent.log(), /No primary address serves IPv4 NodePorts.*gone from wg0/);
  assert.equal(await at(lab, PUBLIC), "refused");

  await lab.sh("node-a", tunnelWith(NEXT_LEASE));
  await until(() => at(lab, NEXT_LEASE), "b1");
  assert.equal(await at(lab, PUBLIC), "refused");
});

Deno.test("the tunnel is remembered through a reboot, with the cluster reachable or not", async () => {
  await using lab = await labWithTunnel();
  await isSaved(lab, "b1");
  await lab.agent.stop();
  await lab.reboot();
  await lab.sh("node-a", "ip link del wg0");
  api.freeze();
  await lab.agent.start({ wrapper: anotherBoot(lab) });
  assert.deepEqual([await lab.connect("a3", "web"), await at(lab, PUBLIC)], ["b1", "refused"]);

  await lab.sh("node-a", tunnelWith(NEXT_LEASE));
  await until(() => at(lab, NEXT_LEASE), "b1");
  api.thaw();
  await lab.settle();
  assert.deepEqual([await at(lab, NEXT_LEASE), await at(lab, PUBLIC)], ["b1", "refused"]);
});
