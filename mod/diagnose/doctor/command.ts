import { counted } from "../../../rules/diagnose/mod.ts";
import { Given } from "../../config/given.ts";
import type { Settings } from "../../config/settings.ts";
import { TABLE } from "../../config/table/table.ts";
import { failure, type Finding, isError, needsAttention } from "../../log/finding.ts";
import { printFindings } from "../../log/print_findings.ts";
import { print, printJson } from "../../log/terminal.ts";
import { type EffectiveSettings, findEffectiveSettings } from "../effective_settings.ts";
import { examineNode } from "./node.ts";
import { examineSource } from "./source.ts";

export async function doctor(
  own: Settings,
  output: "text" | "json",
  flags: Given = new Given(),
): Promise<number> {
  const effective = await findEffectiveSettings(own, flags);
  const { settings, agent } = effective;
  const source = await examineSource(effective, flags);
  const findings = [
    describeSettings(effective, flags),
    ...checkAgent(effective),
    ...await examineNode(settings, source.clusterIps, source.facts, agent?.features ?? {}),
    ...source.findings,
  ];
  const troubles = findings.filter(needsAttention);
  if (output === "json") printJson({ healthy: !troubles.length, findings });
  else {
    // What needs fixing goes last, where it stays on the screen.
    printFindings([...findings.filter((each) => !needsAttention(each)), ...troubles]);
    print(["", summarise(troubles)]);
  }
  return troubles.length ? 1 : 0;
}

function describeSettings(
  { settings, isAdopted, agent, lack }: EffectiveSettings,
  flags: Given,
): Finding {
  const { configFile, rules } = settings;
  const overrides = [...flags].filter(([setting]) => setting !== TABLE.config)
    .map(([, { name }]) => name).join(", ");
  const own = configFile ?? "flags and defaults; give --config if the agent has a file";
  const basis = isAdopted
    ? `the running agent's settings${configFile ? ` (${configFile})` : ""}` +
      (overrides && `, and ${overrides} as given here`)
    : own;
  const why = agent && !isAdopted
    ? ". The running agent has other settings"
    : lack?.kind === "absent"
    ? ". No agent is running"
    : "";
  const message = `Checking node ${rules.nodeName} against ${basis}${why}`;
  return { check: "configuration", status: "ok", message };
}

function checkAgent({ lack }: EffectiveSettings): Finding[] {
  if (lack?.kind !== "forbidden" && lack?.kind !== "silent") return [];
  const finding = failure("agent", lack.error, "");
  return [lack.kind === "forbidden" ? { ...finding, status: "warning" } : finding];
}

function summarise(troubles: readonly Finding[]): string {
  if (!troubles.length) return "All is well.";
  const errors = troubles.filter(isError).length;
  return `${counted(errors, "error")} and ${counted(troubles.length - errors, "warning")}.`;
}
