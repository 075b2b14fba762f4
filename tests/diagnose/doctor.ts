/** Running `edgeproxy doctor` in the lab. */
import assert from "node:assert/strict";

/** Gives node-a the conntrack timeouts that setup would. */
export function prepare(lab) {
  const prefix = "net.netfilter.nf_conntrack_tcp_timeout";
  return lab.sh("node-a", `sysctl -w ${prefix}_established=86400 ${prefix}_close_wait=3600`);
}

export function examine(lab, flags = [], options = {}) {
  return lab.agent.run(["doctor", ...lab.agent.args, ...flags], options);
}

/** The warnings and errors, each of which must have a fix. */
export async function troubles(lab, { flags = [], ...options } = {}) {
  const { code, stdout, output } = await examine(lab, ["--output", "json", ...flags], options);
  assert.ok(stdout.startsWith("{"), output);
  const { healthy, findings } = JSON.parse(stdout);
  const found = findings.filter(({ status }) => status !== "ok");
  assert.deepEqual([code, healthy], found.length ? [1, false] : [0, true]);
  for (const { mend, message } of found) assert.ok(mend, `No fix for: ${message}`);
  return found;
}
