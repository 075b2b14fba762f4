import assert from "node:assert/strict";
import { libc } from "../../mod/linux/libc.ts";
import { listLinks } from "../../mod/linux/net/links.ts";
import {
  address,
  clusterIp,
  edgeproxyCommand,
  FAMILIES,
  inHost,
  lanAddress,
  node,
  ports,
  run,
  service,
  slice,
  startLab,
  until,
} from "../lab/mod.ts";
import { at, from, NET_ADMIN_ONLY, tried, viaClusterIp, viaNodePort } from "./connect.ts";
import { command, WITHOUT_CAPABILITIES } from "./helpers.ts";

const both = (of) => FAMILIES.map(of);
const web = (more) =>
  service("web", { endpoints: [{ host: "a1", pod: "web-0" }, "b1"], nodePort: 30_080, ...more });
const withWrongPort = (name, endpoints, port = 80) =>
  service(name, { endpoints, ports: ports({ port, targetPort: 9090 }) });

for (const bridged of [false, true]) {
  Deno.test(`a working path raises no alarm, with pods ${bridged ? "bridged" : "routed"}`, async () => {
    const local = { endpoints: [{ host: "a1", pod: "local-0" }], externalTrafficPolicy: "Local" };
    await using lab = await startLab([
      web({ endpoints: ["a1", "b1", "node-a", "node-b"] }),
      service("local", { ...local, nodePort: 30_081 }),
    ], { bridged });
    for (const family of FAMILIES) {
      const target = viaClusterIp("web", family);
      (await tried(lab, [target])).isClean().has("service", "passed", "seen");
      (await tried(lab, [target, "--udp"], NET_ADMIN_ONLY)).isClean()
        .has("endpoint", "passed", "seen");
      (await tried(lab, [target, ...from("a1", family)])).isClean()
        .has("service", "passed", "seen", /16 connections from inside the pod/);
      (await tried(lab, [target, ...from("a2", family)], NET_ADMIN_ONLY)).isClean()
        .has("client", "untried", undefined, /SYS_ADMIN/);
      (await tried(lab, [viaNodePort(family), ...from("ext", family)])).isClean()
        .has("client", "untried", undefined, /Nothing is sent in the name/);
      (await tried(lab, [viaNodePort(family, 30_081)])).isClean().has("replies", "passed", "seen");
    }
    (await tried(lab, ["web", ...from("b2", 4)])).isClean()
      .has("client", "untried", undefined, /another node/);
    (await tried(lab, ["web"], WITHOUT_CAPABILITIES)).isClean()
      .has("firewall", "untried", undefined, /NET_ADMIN/);
  });
}

Deno.test("a wrong targetPort is named, with the right one where that can be found", async () => {
  await using lab = await startLab([
    withWrongPort("near", [{ host: "a1", pod: "near-0" }]),
    withWrongPort("far", ["b1"], 8080),
    withWrongPort("shy", ["a2"]),
  ]);
  for (const family of FAMILIES) {
    const near = viaClusterIp("near", family);
    assert.equal(await lab.connect("a3", "near", { family }), "refused");
    for (const flags of [[], ["--udp"]]) {
      (await tried(lab, [near, ...flags]))
        .failsAt("endpoint", "seen", /\(near-0\) refused .* 9090.* targetPort .* to 8080 or 8081/);
    }
    (await tried(lab, [near], NET_ADMIN_ONLY)).failsAt("endpoint", "seen", /9090.* targetPort/);
    (await tried(lab, [at(clusterIp("far", family), 8080)]))
      .failsAt("endpoint", "seen", /answers on 8080.* targetPort .* to 8080/);
    lab.listen("a2", family === 4 ? "127.0.0.1" : "::1", 9090);
    (await tried(lab, [viaClusterIp("shy", family)]))
      .failsAt("endpoint", "seen", /open only on 127.0.0.1/);
  }
  // A rule that might drop the connection must not be blamed for the refusal.
  await lab.sh("node-a", "iptables-nft -A FORWARD -m mark --mark 1 -j DROP");
  (await tried(lab, ["near", ...from("a3", 4)])).failsAt("endpoint", "seen");
  const { text } = await command(lab, ["explain", "near.default", "--connect"], 1);
  assert.match(text, /Endpoint FAILED Seen: .* Fix Set the targetPort .* fails is: endpoint/);
  await command(lab, ["explain", "near.default"], 0);
});

Deno.test("an address that nothing answers for is found, although the node reaches it", async () => {
  await using lab = await startLab([web({ externalIPs: both((f) => lanAddress(200, f)) })]);
  for (const family of FAMILIES) {
    const ip = lanAddress(200, family);
    const target = at(ip, 80);
    const give = (host, verb = "add") =>
      lab.sh(
        host,
        `ip address ${verb} ${ip} dev eth0 ${family === 6 && verb === "add" ? "nodad" : ""}`,
      );
    assert.doesNotMatch(await lab.connect("ext", ip), /a1|b1/);
    for (const options of [{}, NET_ADMIN_ONLY]) {
      const report = await tried(lab, [target, ...from("ext", family)], options);
      report.failsAt("address", "seen", /Nothing answers (ARP|NDP) .* on eth0.* --announce/);
      report.has("service", "passed", "seen");
    }
    assert.doesNotMatch(await lab.sh("node-a", "ip neighbour show nud all"), new RegExp(`${ip} `));
    (await tried(lab, ["web.default"])).failsAt("address", "seen", new RegExp(ip));
    (await tried(lab, [target, ...from("a2", family)])).isClean();
    (await tried(lab, [target], WITHOUT_CAPABILITIES)).isClean().has("address", "untried");

    await give("node-b");
    for (const options of [{}, NET_ADMIN_ONLY]) {
      (await tried(lab, [target], options)).isClean()
        .has("address", "passed", "seen", /02:00:00:00:00:11/);
    }
    await give("node-a");
    (await tried(lab, [target])).has("address", "doubtful", "seen", /This node and 02:/);
    await lab.sh("node-b", `ip address del ${ip}/${family === 4 ? 32 : 128} dev eth0`);
    (await tried(lab, [target])).isClean().has("address", "passed", "inferred");
  }
});

Deno.test("an endpoint, a next hop or a route that is gone is named", async () => {
  await using lab = await startLab([
    service("near", { endpoints: ["a1", "a2"] }),
    service("far", { endpoints: ["b1"] }),
    service("deleted", { endpoints: ["a3"] }),
  ]);
  // Connect first, so that the kernel has neighbour entries for them.
  for (const family of FAMILIES) {
    for (const to of ["a1", "b1"]) {
      assert.equal(await lab.connect("node-a", to, { family, port: 8080 }), to);
    }
  }
  await lab.sh("a1", "ip address flush dev eth0");
  await lab.sh("node-b", "ip link set eth0 down");
  await lab.sh("node-a", "ip link del pod-a3");
  await Promise.all(FAMILIES.map(async (family) => {
    for (const options of [NET_ADMIN_ONLY, {}]) {
      const report = await tried(lab, [viaClusterIp("near", family)], options);
      const { endpoints } = report.failsAt("neighbour", "seen", /Nothing answers .* on pod-a1/);
      assert.deepEqual(endpoints, [at(address("a1", family), 8080)]);
      report.has("endpoint", "passed", "seen", /12\]?:8080 answered/);
    }
    (await tried(lab, [viaClusterIp("far", family)]))
      .failsAt("neighbour", "seen", new RegExp(`${address("node-b", family)}, the next hop`));
    (await tried(lab, [viaClusterIp("deleted", family)]))
      .failsAt("route", "inferred", /on this node, but the route leads away/);
    await lab.sh("node-a", `ip route add unreachable ${address("b1", family)}`);
    (await tried(lab, [viaClusterIp("far", family)])).failsAt("route", "inferred", /no route to/);
    await lab.sh("node-a", `ip -${family} route del default`);
    (await tried(lab, [viaClusterIp("far", family)])).failsAt("route", "inferred", /default route/);
  }));
});

Deno.test("forwarding that is off, and rules that are missing, are named", async () => {
  await using lab = await startLab([web(), service("empty", { endpoints: [] })]);
  (await tried(lab, ["empty"])).failsAt("rules", "inferred", /refused.* selector/);
  for (const family of FAMILIES) {
    const setting = family === 4 ? "net.ipv4.ip_forward" : "net.ipv6.conf.all.forwarding";
    const set = (value) =>
      lab.sh("node-a", `echo ${value} >/proc/sys/${setting.replaceAll(".", "/")}`);
    const target = viaClusterIp("web", family);
    await set(0);
    (await tried(lab, [target])).failsAt("forwarding", "inferred", new RegExp(setting));
    (await tried(lab, [target, ...from("a2", family)])).failsAt("forwarding", "seen");
    (await tried(lab, [target, ...from("node-a", family)])).isClean();
    await set(1);
  }
  await lab.agent.stop();
  for (const family of FAMILIES) {
    const args = [viaClusterIp("web", family), ...lab.agent.args];
    const table = `${family === 4 ? "ip" : "ip6"} edgeproxy`;
    (await tried(lab, args)).isClean();
    // The node's own connections do not pass this chain.
    await lab.sh("node-a", `nft flush chain ${table} prerouting`);
    (await tried(lab, args)).failsAt("rules", "inferred", /chain prerouting is changed/);
    await lab.sh("node-a", `nft delete table ${table}`);
    (await tried(lab, args)).failsAt("rules", "inferred", /table edgeproxy is missing.* Start/);
  }
  const elsewhere = await run([
    ...edgeproxyCommand(),
    "explain",
    "web",
    "--connect",
    ...lab.agent.args,
  ]);
  assert.equal(elsewhere.code, 1);
  assert.match(elsewhere.stderr, /This machine is not node-a/);
});

Deno.test("it leaves nothing behind, sends to no one else, and says what it cannot try", async () => {
  await using lab = await startLab([
    web(),
    service("sticky", { endpoints: ["a1", "b1"], sessionAffinity: "ClientIP" }),
    service("quiet", { endpoints: ["a2"], protocols: ["UDP", "SCTP"] }),
  ]);
  await lab.sh(
    "a2",
    "nft 'table inet t { chain i { type filter hook input priority 0; udp dport 8080 drop; }; }'",
  );
  const traffic = "meta l4proto { tcp, udp, sctp } update @sent { ip saddr . ip daddr }";
  await lab.sh("node-a", "nft -f -", {
    stdin: `table ip watch {
      set sent { type ipv4_addr . ipv4_addr; flags dynamic; }
      chain out { type filter hook postrouting priority 200; oif != lo ct direction original ${traffic}; }
    }`,
  });
  const sent = async () =>
    (await lab.sh("node-a", "nft list set ip watch sent")).match(/[\d.]+ \. [\d.]+/g);
  await command(lab, ["explain", "web"]);
  assert.equal(await sent(), null);
  await tried(lab, [viaNodePort(4), ...from("ext", 4)]);
  assert.deepEqual((await sent()).sort(), [
    "10.244.1.1 . 10.244.1.11",
    "10.250.0.10 . 10.244.2.11",
  ]);

  using kept = lab.open("a3", "web");
  const who = await kept.who();
  const state = () =>
    lab.sh(
      "node-a",
      `nft list ruleset | grep -v '^\\s*#' | sed '/timeout 59s/d; /^table ip watch/,/^}/d'; ip -o link | wc -l
       for f in ipv4 ipv6; do conntrack -L -f $f 2>/dev/null; done | grep -c 'port=80' || true
       ss -Htan | grep -c ':80' || true`,
    );
  const before = await state();
  for (const family of FAMILIES) {
    for (const flags of [[], ["--udp"], from("a3", family)]) {
      (await tried(lab, [viaClusterIp("web", family), ...flags])).isClean();
    }
    const sticky = (await tried(lab, [viaClusterIp("sticky", family)])).isClean();
    sticky.has("service", "untried", undefined, /tie its sender/);
    sticky.has("endpoint", "passed", "seen");
  }
  (await tried(lab, ["quiet", "--udp"])).isClean().has("endpoint", "untried", undefined, /UDP/);
  (await tried(lab, ["quiet", "--sctp"])).isClean().has("service", "untried", undefined, /SCTP/);
  assert.equal(await state(), before);
  assert.equal(await kept.who(), who);
});

Deno.test("of thousands of silent endpoints, few are tried, with few sockets", async () => {
  const many = Array.from({ length: 3000 }, (_, i) => `10.200.${i >> 8}.${i & 255}`);
  await using lab = await startLab([
    service("big", { families: [4], protocols: ["TCP"] }),
    slice("big", [...many.map((host) => ({ host, nodeName: "far" })), "b1", "a1"]),
  ]);
  const report = await tried(lab, ["big"], { wrapper: ["prlimit", "--nofile=128"] });
  report.failsAt("endpoint", "seen", /and 252 more gave this node no answer .* 10.250.0.1\b/);
  report.has("endpoint", "passed", "seen", /10.244.1.11:8080 and 10.244.2.11:8080/);
  report.has("endpoint", "untried", undefined, /2746 more endpoints/);
  assert.equal(report.attempts.length, 257);
});

Deno.test("a VIP passes on either node, and fails once no node is active for it", async () => {
  const till = (endpoints) =>
    service("till", {
      endpoints,
      ingress: both((family) => lanAddress(200, family)),
      loadBalancerClass: "edgeproxy/lan",
      externalTrafficPolicy: "Local",
    });
  const flags = ["--announce"];
  await using lab = await startLab([till(["a1"]), node("node-b")], { flags });
  await lab.peer.start({ flags });
  const fromTill = (family) => [at(lanAddress(200, family), 80), ...from("ext", family)];
  for (const family of FAMILIES) {
    await until(() => lab.connect("ext", lanAddress(200, family)), "a1");
    (await tried(lab, fromTill(family))).isClean().has("address", "passed", "inferred");
    (await tried({ agent: lab.peer }, fromTill(family))).isClean()
      .has("address", "passed", "seen", /02:00:00:00:00:10/);
  }
  await lab.settle(till([]));
  await until(() => lab.agent.metric('edgeproxy_announced_addresses{state="unheld"'), 2);
  for (const family of FAMILIES) {
    (await tried(lab, fromTill(family))).failsAt("address", "seen", /has no active node/);
  }
});

Deno.test("another program's translation, the relay and a stray address are told apart", async () => {
  await using lab = await startLab([web()], { flags: ["--nodeport-addresses=primary,localhost"] });
  (await tried(lab, ["localhost:30080"])).isClean().has("service", "passed", "seen");
  (await tried(lab, [at(address("ext"), 81)])).failsAt("service", "seen", /refused.* No Service/);
  await lab.sh(
    "node-a",
    `nft 'table ip other { chain out { type nat hook output priority -150
      tcp dport 80 dnat to ${address("a3")}:8080; }; }'`,
  );
  (await tried(lab, ["web"])).has("service", "doubtful", "seen", /1.13:8080, which is no endpoint/);
});

Deno.test("an address is only doubtful where a program on the node may answer for it", async () => {
  await using lab = await startLab([web({ externalIPs: [lanAddress(200, 4)] })]);
  const [packet, raw, arp] = [17, 3, 0x0608];
  using cleanUp = new DisposableStack();
  inHost("node-a", () => {
    const fd = cleanUp.adopt(libc().socket(packet, raw, arp), libc().close);
    const { index } = listLinks().find(({ name }) => name === "eth0");
    assert.equal(libc().bind(fd, Uint32Array.of(packet | arp << 16, index, 0, 0, 0), 20), 0);
  });
  (await tried(lab, ["web"])).has("address", "doubtful", "seen", /MetalLB/);
});

Deno.test("a DNS server is sent a question that it can answer", async () => {
  const dns = ports({ port: 53, targetPort: 5353 }, ["UDP"]);
  await using lab = await startLab([service("dns", { endpoints: ["a1"], ports: dns })]);
  const place = { hostname: address("a1"), port: 5353, transport: "udp" };
  const server = inHost("a1", () => Deno.listenDatagram(place));
  const serving = (async () => {
    for await (const [query, peer] of server) {
      // One question, for the root's NS records in the class IN.
      if (query.toHex().slice(8) === "00010000000000000000020001") await server.send(query, peer);
    }
  })();
  const report = await tried(lab, ["dns.default", "--udp"]).finally(() => server.close());
  await serving;
  report.isClean().has("service", "passed", "seen");
});
