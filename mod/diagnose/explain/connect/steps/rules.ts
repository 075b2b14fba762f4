/** Whether the rules let the connection through, and whether the kernel has them. */
import { counted, type Difference, listed } from "../../../../../rules/diagnose/mod.ts";
import { attempt } from "../../../../async/mod.ts";
import { checkLeftovers } from "../../../../kube_proxy/leftovers.ts";
import { KernelFiles } from "../../../../linux/sysctl.ts";
import { needsAttention } from "../../../../log/finding.ts";
import { describeError } from "../../../../log/mod.ts";
import { type Ask, isFromNode } from "../path.ts";
import type { Check } from "../report.ts";
import { podGotThrough, type Trial, wasLost } from "../trial.ts";

const step = "rules";

/** `isHeldElsewhere`: another host answers for the address, so the client does not come here. */
export async function checkRules(
  trial: Trial,
  ask: Ask,
  isHeldElsewhere: boolean,
): Promise<Check[]> {
  const { outcome, summary, fix, service, endpoints } = trial.trace;
  const isAnswered = trial.toService.some(({ result }) => result === "answered");
  if (outcome === "untouched" && (!service || isAnswered)) return [];
  if (outcome === "dropped" && endpoints.length && isHeldElsewhere && !isFromNode(trial)) {
    const text = "This node has no endpoint for the client, which goes to the address's holder.";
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
  const { trace: { origin, service }, toService, settings, family } = trial;
  const isAgent = origin.type === "agent";
  // A comparison costs as much as the cluster is large, and a sound agent repairs at once.
  const isInDoubt = toService.some((each) => wasLost(trial, each));
  if (isAgent && !origin.caveats.length && !isInDoubt) {
    const text = "The agent has committed its rules, and watches over them.";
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
    !found.length && !isAgent && attempt(() => needsAttention(checkLeftovers(new KernelFiles())))
  ) {
    const text = `The kernel holds the rules for ${service}, and kube-proxy's too. Those come ` +
      "first while no agent runs.";
    const fix = "Start the agent. Or, if kube-proxy is to serve, run edgeproxy cleanup.";
    return { step, result: "doubtful", evidence: "inferred", text, fix };
  }
  if (!found.length) {
    const text = `The kernel holds the rules for ${service}.`;
    return { step, result: "passed", evidence: "inferred", text };
  }
  const names = found.map(({ object, name, key, change }) =>
    `${object} ${key ? `${key} of ${name}` : name} is ${change}`
  );
  const mayBeSettings = !isAgent && !settings.configFile && !isInDoubt &&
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
      ? "edgeproxy status says why the agent does not repair them. If not, restart it."
      : "Start the agent, which repairs them. edgeproxy diff lists them all.",
  };
}
