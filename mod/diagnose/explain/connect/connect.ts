/**
 * `explain --connect`: tries a traced connection for real, and checks each step of its path. The
 * command's own process sends the packets, never the agent.
 */
import type { Settings } from "../../../config/settings.ts";
import { OperatorError } from "../../../log/mod.ts";
import { NOT_THE_NODE } from "../../offline.ts";
import type { Reports } from "../../protocol.ts";
import { forOtherNode } from "./elsewhere.ts";
import { HostInspector } from "./host_inspector.ts";
import { type Ask, pathOf } from "./path.ts";
import { type Attempt, type Check, type ConnectReport, STEPS } from "./report.ts";
import { checkAddresses } from "./steps/address.ts";
import { checkBridge } from "./steps/bridge.ts";
import { checkClient } from "./steps/client.ts";
import { checkEndpoints } from "./steps/endpoints.ts";
import { checkFirewall } from "./steps/firewall.ts";
import { checkNeighbours } from "./steps/neighbour.ts";
import { checkReplies } from "./steps/replies.ts";
import { checkForwarding, checkRoutes } from "./steps/routing.ts";
import { checkRules } from "./steps/rules.ts";
import { checkService } from "./steps/service.ts";
import { tryPath } from "./trial.ts";

export async function connect(
  settings: Settings,
  target: string,
  trace: Reports["explain"],
  ask: Ask,
): Promise<ConnectReport> {
  if (Deno.build.os !== "linux" || trace.origin.caveats.includes(NOT_THE_NODE)) {
    throw new OperatorError(
      `This machine is not ${trace.origin.node}, so --connect cannot work`,
      {
        fix: "Run the command on that node, or leave out --connect",
      },
    );
  }
  if (trace.clientFails && trace.outcome === "unreachable") {
    // The node's own connection would succeed, and say nothing of a client that has no way in.
    const { summary: text, fix } = trace;
    return reportOf([{ step: "address", result: "failed", evidence: "inferred", text, fix }], []);
  }
  const host = new HostInspector();
  try {
    const path = await pathOf(host, settings, target, trace, ask);
    const [addresses, trial] = await Promise.all([checkAddresses(path), tryPath(path)]);
    const isAnsweredElsewhere = path.frontends[0]?.address === trace.connection.address &&
      addresses[0].result === "passed" && addresses[0].evidence === "seen";
    const checks: Check[] = [
      ...checkClient(trial),
      ...addresses,
      ...await checkRules(trial, ask, isAnsweredElsewhere),
      ...checkRoutes(trial),
      ...checkForwarding(trial),
      ...checkBridge(trial),
      ...await checkFirewall(trial),
      ...checkNeighbours(trial),
    ];
    checks.push(...await checkEndpoints(trial, checks), ...await checkReplies(trial));
    checks.push(checkService(trial, checks));
    return reportOf(
      trace.outcome === "elsewhere" ? forOtherNode(trial, checks) : checks,
      [...trial.toService, ...trial.toEndpoints],
    );
  } finally {
    host.close();
  }
}

function reportOf(unsorted: readonly Check[], attempts: readonly Attempt[]): ConnectReport {
  const checks = unsorted.toSorted((a, b) => STEPS.indexOf(a.step) - STEPS.indexOf(b.step));
  const failedStep = checks.find(({ result }) => result === "failed")?.step;
  return { ok: !failedStep, failedStep, checks, attempts };
}
