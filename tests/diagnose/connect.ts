import assert from "node:assert/strict";
import { address, clusterIp } from "../lab/mod.ts";

/** Runs with only the capability that the agent's container has. */
export const NET_ADMIN_ONLY = {
  wrapper: ["setpriv", "--bounding-set=-all,+net_admin", "--inh-caps=-all"],
};

export const at = (ip, port) => ip.includes(":") ? `[${ip}]:${port}` : `${ip}:${port}`;
export const viaClusterIp = (name, family) => at(clusterIp(name, family), 80);
export const viaNodePort = (family, port = 30_080) => at(address("node-a", family), port);
export const from = (host, family) => ["--from", address(host, family)];

/** Runs `explain --connect`, and returns the JSON's `connect` with assertion methods added. */
export async function tried(lab, args, options) {
  const result = await lab.agent.run(["explain", ...args, "--connect", "-o", "json"], options);
  assert.equal(result.stderr, "");
  const report = JSON.parse(result.stdout).connect;
  const details = `${args.join(" ")}\n${JSON.stringify(report.checks, null, 1)}`;
  assert.equal(result.code, report.ok ? 0 : 1, details);
  const has = (step, result, evidence, words = /./) => {
    const check = report.checks.find((each) => each.step === step && each.result === result);
    assert.ok(check, details);
    assert.equal(check.evidence, evidence, details);
    assert.match([check.text, check.mend, ...check.commands ?? []].join(" "), words, details);
    return check;
  };
  return {
    ...report,
    has,
    failsAt(step, evidence, words) {
      assert.equal(report.failedStep, step, details);
      const check = has(step, "failed", evidence, words);
      assert.ok(check.mend, details);
      return check;
    },
    isClean() {
      const alarms = report.checks.filter(({ result }) => ["failed", "doubtful"].includes(result));
      assert.deepEqual(alarms, [], details);
      return this;
    },
  };
}
