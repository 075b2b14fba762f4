import assert from "node:assert/strict";
import { inHost, startLab, until } from "../lab/mod.ts";
import { NO_CAPABILITIES, READ_ONLY_SYSCTLS } from "./stand_in.ts";

/** Sends one router advertisement to all of the LAN, from the host `ext`. */
async function advertiseRouter(lab) {
  const index = Number.parseInt(await lab.sh("ext", "ip -o link show eth0"));
  const library = Deno.dlopen("libc.so.6", {
    socket: { parameters: ["i32", "i32", "i32"], result: "i32" },
    setsockopt: { parameters: ["i32", "i32", "i32", "buffer", "u32"], result: "i32" },
    sendto: { parameters: ["i32", "buffer", "usize", "i32", "buffer", "u32"], result: "i32" },
    close: { parameters: ["i32"], result: "i32" },
  });
  const { socket, setsockopt, sendto, close } = library.symbols;
  const [AF_INET6, SOCK_RAW, ICMPV6, IPV6, MULTICAST_HOPS] = [10, 3, 58, 41, 18];
  const descriptor = inHost("ext", () => socket(AF_INET6, SOCK_RAW, ICMPV6));
  setsockopt(descriptor, IPV6, MULTICAST_HOPS, Int32Array.of(255), 4);
  const allNodes = Uint32Array.of(AF_INET6, 0, 0x02ff, 0, 0, 0x01000000, index);
  const advertisement = Uint8Array.of(134, 0, 0, 0, 64, 0, 7, 8, ...Array(8).fill(0));
  sendto(descriptor, advertisement, 16n, 0, allNodes, 28);
  close(descriptor);
  library.close();
}

Deno.test("turning IPv6 forwarding on keeps a default route learnt from a router", async () => {
  await using lab = await startLab([], { start: false });
  await lab.sh("node-a", "sysctl -w net.ipv6.conf.all.forwarding=0; ip -6 route delete default");
  const defaultRoute = () => lab.sh("node-a", "ip -6 route show default");
  await until(() => advertiseRouter(lab).then(defaultRoute), /proto ra/);

  const { code, output } = await lab.agent.run(["setup", ...lab.agent.args]);
  assert.equal(code, 0, output);
  assert.match(await defaultRoute(), /proto ra/);
  const values = "cd /proc/sys/net/ipv6/conf; cat all/forwarding eth0/accept_ra pod-a1/accept_ra";
  assert.equal(await lab.sh("node-a", values), "3\n2\n1\n");
});

Deno.test("--init-only prepares a bridged node with no credentials, and prints one line for each step", async () => {
  await using lab = await startLab([], { start: false, bridged: true });
  const names = "net.ipv4.ip_forward net.bridge.bridge-nf-call-iptables";
  await lab.sh("node-a", `for name in ${names}; do sysctl -w $name=0; done`);
  const flags = ["--init-only", "--kubeconfig=/absent", "--cluster-cidr=10.244.0.0/16"];

  const unprivileged = await lab.agent.run(flags, { wrapper: NO_CAPABILITIES });
  assert.equal(unprivileged.code, 1);
  assert.match(unprivileged.output, /^error .*CAP_NET_ADMIN/m);

  const readOnly = await lab.agent.run([...flags, "--logging-format=json"], {
    wrapper: READ_ONLY_SYSCTLS,
  });
  assert.equal(readOnly.code, 0, readOnly.output);
  const records = readOnly.output.trim().split("\n").map((line) => JSON.parse(line));
  assert.match(records.find(({ check }) => check === "forwarding").msg, /Read-only file system/);

  const { code, stdout } = await lab.agent.run(flags);
  assert.equal(code, 0, stdout);
  for (const line of stdout.trim().split("\n")) assert.match(line, /^(ok {6}|changed )\S/);
  assert.equal(await lab.sh("node-a", `sysctl -n ${names}`), "1\n1\n");
});
