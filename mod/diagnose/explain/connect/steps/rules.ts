/** The `rules` step: do our rules let the connection through, and are they in the kernel? */
import { counted, type Difference, listed } from "../../../../../rules/diagnose/mod.ts";
import { attempt } from "../../../../async/mod.ts";
import { checkLeftovers } from "../../../../kube_proxy/leftovers.ts";
import { needsAttention } from "../../../../log/finding.ts";
import { describeError } from "../../../../log/mod.ts";
import { type Ask, isFromNode } from "../path.ts";
import type { Check } from "../report.ts";
import { podGotThrough, type Trial, wasLost } from "../trial.ts";

const step = "rules";

/** With `isAnsweredElsewhere`, another host answers for the address and gets the client. */
export async function checkRules(
  trial: Trial,
  ask: Ask,
  isAnsweredElsewhere: boolean,
): Promise<Check[]> {
  const { outcome, summary, fix, service, endpoints } = trial.trace;
  const isAnswered = trial.toService.some(({ result }) => result === "answered");
  if (outcome === "untouched" && !trial.trace.clientFails && (!service || isAnswered)) return [];
  if (outcome === "elsewhere") return [];
  if (outcome === "dropped" && endpoints.length && isAnsweredElsewhere && !isFromNode(trial)) {
    const text = "This node has no endpoint for the client, which goes to the active node.";
    return [{ step, result: "passed", evidence: "inferred", text }];
  }
  if (outcome === "forwarded" || outcome === "relayed") return [await checkKernel(trial, ask)];
  const gotThrough = isFromNode(trial) ? isAnswered : podGotThrough(trial);
  return [{
    step: outcome === "unreachable" ? "route" : step,
    result: gotThrough ? "doubtful" : "failed",
    evidence: "inferred",
    text: outcome === "unreachable" ? summary : `The connection is ${outcome}. ${summary}`,
    fix,
  }];
}

async function checkKernel(trial: Trial, ask: Ask): Promise<Check> {
  const { host, trace: { origin, service }, toService, settings, family } = trial;
  const isAgent = origin.type === "agent";
  // A comparison takes time in proportion to the cluster's size, and a healthy agent repairs its
  // rules at once. So compare only if there is a reason to suspect them.
  const isSuspect = toService.some((each) => wasLost(trial, each));
  if (isAgent && !origin.caveats.length && !isSuspect) {
    const text = "The agent has committed its rules, and repairs any change.";
    return { step, result: "passed", evidence: "inferred", text };
  }
  let all: readonly Difference[];
  try {
    all = (await ask({ command: "diff" })).differences;
  } catch (error) {
    const text = `The kernel's rules cannot be compared. ${describeError(error)}`;
    return { step, result: "untried", text };
  }
  const found = all.filter(({ family: of, services }) =>
    of === family && (services === "all" || services.includes(service!))
  );
  if (
    !found.length && !isAgent && attempt(() => needsAttention(checkLeftovers(host.files)))
  ) {
    const text = `The kernel has the rules for ${service}, and kube-proxy's too. Those come ` +
      "first while no agent runs.";
    const fix = "Start the agent. Or, if kube-proxy is to serve, run edgeproxy cleanup.";
    return { step, result: "doubtful", evidence: "inferred", text, fix };
  }
  if (!found.length) {
    const text = `The kernel has the rules for ${service}.`;
    return { step, result: "passed", evidence: "inferred", text };
  }
  const names = found.map(({ object, name, key, change }) =>
    `${object} ${key ? `${key} of ${name}` : name} is ${change}`
  );
  const mayBeSettings = !isAgent && !settings.configFile && !isSuspect &&
    !found.some(({ object }) => object === "table");
  return {
    step,
    result: mayBeSettings ? "doubtful" : "failed",
    evidence: "inferred",
    text: `The kernel's ${family} rules for ${service} have ` +
      `${counted(found.length, "difference")}: ${listed(names, 3)}.`,
    fix: mayBeSettings
      ? "Give this command the agent's --config or flags, on which the rules depend."
      : isAgent
      ? "edgeproxy status says why the agent does not repair them. If it does not say, restart it."
      : "Start the agent, which repairs them. edgeproxy diff lists them all.",
  };
}
