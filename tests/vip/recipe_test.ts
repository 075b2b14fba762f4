/** Runs the manual's recipe for a site with no cluster, with the files from the page itself. */
import assert from "node:assert/strict";
import { objectFromManifest } from "../../mod/sources/manifests/objects.ts";
import { must, ROOT, startLab, until } from "../lab/mod.ts";
import { activeNodes, NODES, unplug, VIP, waitForActive } from "./lan.ts";

const page = Deno.readTextFileSync(`${ROOT}/docs/reference/vips.md`);
const BACKENDS = { one: "10.250.0.21", two: "10.250.0.22" };

Deno.test("backends on the LAN are served, through the loss of one of them and of a node", async () => {
  await using lab = await startLab([], { start: false });
  const folder = `${lab.directory}/etc`;
  Deno.mkdirSync(`${folder}/services`, { recursive: true });
  for (const [, name, text] of page.matchAll(/^# \/etc\/edgeproxy\/(\S+)\n([^`]*)/gm)) {
    const ours = text.replaceAll("192.168.1.", "10.250.0.").replaceAll("/etc/edgeproxy", folder);
    Deno.writeTextFileSync(`${folder}/${name}`, ours);
  }
  const echoes = {};
  for (const [name, address] of Object.entries(BACKENDS)) {
    await must(["ip", "address", "add", `${address}/24`, "dev", "lan"]);
    echoes[name] = lab.listen(undefined, address, 8080, name);
  }
  using _ = { [Symbol.dispose]: () => lab.stopEchoes(undefined) };

  for (const node of NODES) {
    // Reset the sysctls to those of a fresh machine.
    await lab.sh(node, "sysctl -w net.ipv4.ip_forward=0 net.ipv4.conf.all.send_redirects=1");
    const args = [`--config=${folder}/config.yaml`, `--hostname-override=${node}`];
    const { code, output } = await lab.agentOn(node).run(["setup", ...args]);
    assert.equal(code, 0, output);
    await lab.agentOn(node).start({ args });
    await waitForActive(lab, ["node-a"], [VIP[4]]);
  }
  const reached = () => lab.reached("ext", VIP, { timeoutMs: 200 });
  await until(reached, ["one", "two"]);
  assert.equal((await lab.peer.run(["status"])).code, 0);
  echoes.one.close();
  await until(reached, ["two"]);
  await unplug(lab, "node-a");
  await until(reached, ["two"]);
  assert.ok((await activeNodes(lab)).includes("node-b"));
});

Deno.test("in manifests the address asked for counts, and a lack of one is named", () => {
  const read = (spec, rest) => {
    const { loadBalancerIPs = [], flaws = [] } = objectFromManifest("Service", {
      metadata: { name: "web", ...rest?.metadata },
      spec: { type: "LoadBalancer", clusterIP: "10.96.0.1", ports: [{ port: 80 }], ...spec },
      status: rest?.status,
    });
    return [...loadBalancerIPs, ...flaws].join(" | ");
  };
  const [asks, ours] = [{ loadBalancerIP: "192.0.2.1" }, { loadBalancerClass: "edgeproxy/lan" }];
  const ingress = (point) => ({ status: { loadBalancer: { ingress: [point] } } });
  assert.equal(read(asks), "192.0.2.1");
  assert.equal(read(asks, ingress({ ip: "192.0.2.2" })), "192.0.2.2 | 192.0.2.1");
  assert.equal(read(asks, ingress({ ip: "192.0.2.1", ipMode: "Proxy" })), "");
  assert.equal(read({ ...asks, loadBalancerClass: "example.com/other" }), "");
  assert.equal(read({ ...asks, type: "ClusterIP" }), "");
  assert.match(read({ ...asks, type: undefined }), /set spec.type to LoadBalancer/);
  assert.match(read(ours), /set spec.loadBalancerIP/);
  assert.match(
    read({ ...ours, loadBalancerIP: "192.0.2.1/24" }),
    /^[^|]*"192.0.2.1\/24" is ignored[^|]*$/,
  );
  const metadata = { annotations: { "edgeproxy/addresses": "192.0.2.1,fd00::1" } };
  assert.match(read(ours, { metadata }), /^192.0.2.1 \| fd00::1 \| .*add an IPv6 address/);
});
