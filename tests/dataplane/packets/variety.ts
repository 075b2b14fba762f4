import { enter, service, until } from "../../lab/mod.ts";
import { spawnLogged } from "../../lab/shell.ts";
import { both, EXPOSED, range } from "./expect.ts";
import { STICKY } from "./sticky.ts";

const absent = (n) => ({ host: { 4: `10.244.32.${n + 1}`, 6: `fd00:244:0:32::${n + 1}` } });

/** Services that between them use every part of the ruleset. */
export const VARIETY = [
  service("web", { endpoints: ["a1", "b1"], ...EXPOSED }),
  service("sticky", { endpoints: ["a1", "a2", "b1", "b2"], ...STICKY }),
  service("empty", { endpoints: [], nodePort: 30081 }),
  service("large", { endpoints: range(140).map(absent), protocols: ["SCTP"] }),
  service("guarded", {
    endpoints: ["a2", "b2"],
    nodePort: 30082,
    ingress: both({ 4: "192.0.2.7", 6: "2001:db8::7" }),
    externalTrafficPolicy: "Local",
    loadBalancerSourceRanges: ["10.250.0.0/24", "10.1.2.3/32", "fd00:250::/64"],
  }),
].flat();

export const FOREIGN_TABLES = `
table inet firewall {
  set blocked { type ipv4_addr; elements = { 203.0.113.1 } }
  chain input { type filter hook input priority 0; ip saddr @blocked drop; ct state invalid drop; }
  chain outbound { type nat hook postrouting priority 100; oifname "wan0" masquerade; }
}
table ip edgeproxy-not {
  chain frontends { }
}
table inet edgeproxy-too {
}`;

const LEASE_RENEWAL = /^\w+ element ip6? edgeproxy agent-lease .*/gm;

/** Resolves to each transaction that changed edgeproxy's rules while `action` ran. */
export async function commitsDuring(lab, action) {
  const file = `${lab.directory}/monitor.log`;
  const monitor = spawnLogged([...enter("node-a"), "nft", "monitor"], file);
  const sees = (name) =>
    until(async () => {
      await lab.sh("node-a", `nft "add table ip ${name}; delete table ip ${name}"`);
      return Deno.readTextFileSync(file).includes(name);
    });
  try {
    await sees("before");
    await action();
    await sees("after");
    // The monitor also prints the trace of packets that should be dropped.
    return Deno.readTextFileSync(file).replace(/^trace id .*/gm, "").replace(LEASE_RENEWAL, "")
      .split(/^# new generation.*/m)
      .filter((changes) => /ip6? edgeproxy\s/.test(changes));
  } finally {
    monitor.kill();
    await monitor.status;
  }
}
