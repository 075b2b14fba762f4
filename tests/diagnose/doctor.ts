/** Runs `edgeproxy doctor` in the lab. */
import assert from "node:assert/strict";
import { service, startLab } from "../lab/mod.ts";

export const WEB = service("web", { endpoints: ["a1"] });

/** Gives node-a the conntrack timeouts that setup would. */
export function prepare(lab) {
  const prefix = "net.netfilter.nf_conntrack_tcp_timeout";
  return lab.sh("node-a", `sysctl -w ${prefix}_established=86400 ${prefix}_close_wait=3600`);
}

/** Starts a lab in which doctor finds nothing wrong. The agent is not started unless asked for. */
export async function preparedLab(options, objects = [WEB]) {
  const lab = await startLab(objects, { start: false, ...options });
  await prepare(lab);
  return lab;
}

export function runDoctor(lab, flags = [], options = {}) {
  return lab.agent.run(["doctor", ...lab.agent.args, ...flags], options);
}

/** Returns doctor's warnings and errors, and asserts that each has a fix. */
export async function problems(lab, { flags = [], ...options } = {}) {
  const { code, stdout, output } = await runDoctor(lab, ["--output", "json", ...flags], options);
  assert.ok(stdout.startsWith("{"), output);
  const { healthy, findings } = JSON.parse(stdout);
  const found = findings.filter(({ status }) => status !== "ok");
  assert.deepEqual([code, healthy], found.length ? [1, false] : [0, true]);
  for (const { mend, message } of found) assert.ok(mend, `No fix for: ${message}`);
  return found;
}
