/** VIPs on a kernel that refuses some of their rules, as one in a user namespace does. */
import assert from "node:assert/strict";
import { LinuxDataplane } from "../../mod/dataplane/linux.ts";
import { listLinks } from "../../mod/linux/net/links.ts";
import { Segment } from "../../mod/vip/segment.ts";
import { HostNetwork } from "../../mod/vip/host_network.ts";
import { ORDINARY } from "../../rules/vip/mod.ts";
import { FAMILIES, must, startLab, until } from "../lab/mod.ts";
import { answerers, VIP } from "./lan.ts";

Deno.test("if the kernel refuses the responder, the agent answers ARP and NDP itself", async () => {
  await using lab = await startLab([], { start: false });
  // The segment runs in this process, on the switch's own interface, so that its writes can be refused.
  const dataplane = new LinuxDataplane();
  const { apply } = dataplane;
  dataplane.apply = (commands) =>
    JSON.stringify(commands).includes('"fwd"')
      ? Promise.reject(new Error("Refused"))
      : apply(commands);
  const network = new HostNetwork(["ip", "ip6"]);
  const segment = new Segment(listLinks().find(({ name }) => name === "lan"), [200, 200], {
    node: "router",
    dataplane,
    network: () => network,
    activeNodeChanged() {},
    took() {},
    malformedFrame() {},
  });
  for (const vip of Object.values(VIP)) segment.join(vip, ORDINARY);
  const timer = setInterval(() => segment.step(performance.now()), 20);
  try {
    for (const family of FAMILIES) {
      await until(() => answerers(lab, VIP[family]), ["router"]);
      await lab.sh("ext", `ping -c 1 -W 5 ${VIP[family]}`);
    }
    assert.equal(segment.outlastsAgent, false);
    assert.doesNotMatch(await must(["nft", "list tables"]), /netdev/);
  } finally {
    clearInterval(timer);
    segment.leave(() => true, "the test is over");
    await segment.close();
  }
  assert.deepEqual(await answerers(lab), []);
});
