import { address, FAMILIES, ports, service, startLab, until } from "../../lab/mod.ts";
import {
  addDecoy,
  both,
  expectPackets,
  EXPOSED,
  EXTERNAL,
  fromEveryone,
  FRONTENDS,
  GATEWAY,
  LB,
  NODE_PORT,
  UPLINK,
  VIA_NODE_PORT,
} from "./expect.ts";

const SECOND = { 4: "10.250.0.20", 6: "fd00:250::20" };
const LOOPBACK = { 4: "127.0.0.1", 6: "::1" };
const ADD_SECOND = `ip address add ${SECOND[4]}/24 dev eth0
  ip address add ${SECOND[6]}/64 dev eth0 nodad preferred_lft 0`;
const nodePortService = service("web", { endpoints: ["b1"], nodePort: NODE_PORT });

Deno.test("NodePorts are served on the node's primary addresses alone by default", async () => {
  await using lab = await startLab(nodePortService, { start: false });
  await lab.sh("node-a", ADD_SECOND);
  await lab.agent.start();
  await expectPackets(lab, [
    ...fromEveryone([["node-a", VIA_NODE_PORT]], "b1"),
    ...fromEveryone([SECOND, GATEWAY, "node-b"].map((ip) => [ip, VIA_NODE_PORT]), "refused"),
    ["node-a", LOOPBACK, "refused", VIA_NODE_PORT],
    ["ext", "node-a", "node-a", { port: 8080 }],
  ]);
});

Deno.test("nodePortAddresses picks the node's addresses, and follows them as they change", async () => {
  const config = { nodePortAddresses: ["10.250.0.16/28", "fd00:250::20/124"] };
  await using lab = await startLab(nodePortService, { config });
  const untilServed = async (want) => {
    for (const family of FAMILIES) {
      const options = { ...VIA_NODE_PORT, family, timeoutMs: 100 };
      await until(() => lab.connect("a3", SECOND, options), want);
    }
  };
  await lab.sh("node-a", ADD_SECOND);
  await untilServed("b1");
  await expectPackets(lab, [
    ...fromEveryone([[SECOND, VIA_NODE_PORT]], "b1"),
    ["ext", "node-a", "refused", VIA_NODE_PORT],
  ]);

  // The address moves to another host, as a floating one does.
  await lab.sh(
    "node-a",
    `ip address del ${SECOND[4]}/24 dev eth0; ip address del ${SECOND[6]}/64 dev eth0`,
  );
  await addDecoy(lab, both(SECOND), NODE_PORT);
  await untilServed("node-b");
});

Deno.test("with ranges that cover everything, NodePorts are on all addresses but loopback", async () => {
  const config = { nodePortAddresses: ["0.0.0.0/0", "::/0"] };
  await using lab = await startLab(nodePortService, { config });
  await expectPackets(lab, [
    ...fromEveryone([UPLINK, GATEWAY].map((ip) => [ip, VIA_NODE_PORT]), "b1"),
    ["a3", "node-b", "refused", VIA_NODE_PORT],
    ["node-a", LOOPBACK, "refused", VIA_NODE_PORT],
  ]);
});

Deno.test("an external address takes only the Service's ports, on the node's address too", async () => {
  await using lab = await startLab(
    service("web", { endpoints: ["b1"], ingress: both(UPLINK), externalIPs: both(EXTERNAL) }),
  );
  await addDecoy(lab, both(EXTERNAL), 81);
  await expectPackets(lab, [
    ...fromEveryone([["node-a"], [EXTERNAL]], "b1"),
    ...fromEveryone([["node-a"]], "node-a", { port: 8080 }),
    ...fromEveryone([[EXTERNAL]], "node-b", { port: 81 }),
  ]);
});

Deno.test("an external IP may be the endpoint's own address", async () => {
  const own = (host, port) =>
    service(`${host}-${port}`, {
      endpoints: [host],
      externalIPs: FAMILIES.map((family) => address(host, family)),
      ports: ports({ port, targetPort: 8080 }),
    });
  const hosts = ["a1", "b1", "node-a"];
  await using lab = await startLab(hosts.map((host) => [own(host, 80), own(host, 8080)]));
  for (const host of hosts) {
    const frontends = [80, 8080].flatMap((
      port,
    ) => [[host, { port }], [`${host}-${port}`, { port }]]);
    await expectPackets(lab, fromEveryone(frontends, host));
  }
});

Deno.test("an endpoint that is another Service's address is not translated twice", async () => {
  await using lab = await startLab([
    service("web", { endpoints: ["a1"] }),
    service("shadow", {
      endpoints: ["b1"],
      externalIPs: FAMILIES.map((family) => address("a1", family)),
      ports: ports({ port: 8080, targetPort: 8081 }),
    }),
  ]);
  await expectPackets(lab, [["a3", "web", "a1"], ["ext", "web", "a1"], ["a3", "a1", "b1", {
    port: 8080,
  }]]);
});

Deno.test("a load balancer that proxies is left alone, and one that is a name", async () => {
  const ingress = [
    ...both(LB).map((ip) => ({ ip, ipMode: "Proxy" })),
    ...both(EXTERNAL).map((ip) => ({ ip, ipMode: "VIP" })),
    { hostname: "lb.example" },
  ];
  await using lab = await startLab(service("web", { endpoints: ["a1"], ingress }));
  await addDecoy(lab, both(LB));
  await expectPackets(lab, [
    ...fromEveryone([[LB]], "node-b"),
    ...fromEveryone([[EXTERNAL]], "a1"),
  ]);
});

Deno.test("source ranges guard the load balancer's address, and no other", async () => {
  const web = (loadBalancerSourceRanges, endpoints = ["a1"]) =>
    service("web", { endpoints, ...EXPOSED, loadBalancerSourceRanges });
  const outside = ["10.250.0.48/30", "fd00:250::50/126"];
  await using lab = await startLab(web(outside));
  await addDecoy(lab, both(LB));
  const unguarded = fromEveryone(FRONTENDS.filter(([target]) => target !== LB), "a1");
  const expectLb = (ext, pod, node, more = []) =>
    expectPackets(lab, [["ext", LB, ext], ["a3", LB, pod], ["node-a", LB, node], ...more]);

  await expectLb("a1", "dropped", "dropped", unguarded);
  await lab.settle(web(["10.244.1.0/24", "fd00:244:0:1::/64"]));
  await expectLb("dropped", "a1", "dropped", unguarded);
  await lab.settle(web(["0.0.0.0/0", "::/0"]));
  await expectLb("a1", "a1", "a1");
  await lab.settle(web(outside, []));
  await expectLb("refused", "dropped", "dropped");
  await lab.settle(web(undefined));
  await expectLb("a1", "a1", "a1");
});

Deno.test("a range that admits the node admits it when it has the balancer's address", async () => {
  const loadBalancerSourceRanges = ["10.250.0.10/32", "fd00:250::10/128"];
  await using lab = await startLab(
    service("web", { endpoints: ["a1"], ingress: both(LB), loadBalancerSourceRanges }),
  );
  await lab.sh("node-a", `ip address add ${LB[4]} dev lo; ip address add ${LB[6]} dev lo nodad`);
  // The kernel adds an IPv6 address's local route a moment later.
  await until(() => lab.sh("node-a", `ip -6 route show table local ${LB[6]}`), /local/);
  await expectPackets(lab, [["node-a", LB, "a1", { source: LB }], ["ext", LB, "dropped"]]);
});

Deno.test("two Services share a balancer's address, each with its own ranges", async () => {
  const on = (port, host, loadBalancerSourceRanges) =>
    service(`port-${port}`, {
      endpoints: [host],
      ingress: both(LB),
      ports: ports({ port, targetPort: 8080 }),
      loadBalancerSourceRanges,
    });
  await using lab = await startLab([
    on(80, "a1", ["10.250.0.0/24", "fd00:250::/64"]),
    on(81, "a2", ["10.244.0.0/16", "fd00:244::/48"]),
    on(82, "b1"),
  ]);
  await expectPackets(lab, [
    ["ext", LB, "a1"],
    ["a3", LB, "dropped"],
    ["ext", LB, "dropped", { port: 81 }],
    ["a3", LB, "a2", { port: 81 }],
    ...fromEveryone([[LB]], "b1", { port: 82 }),
  ]);
});
