/** Prints findings, for `doctor`, `setup` and `cleanup`. */
import { describeFinding, type Finding, isError } from "./finding.ts";
import { withJsonKeys } from "./json.ts";
import { log, type LogSettings } from "./mod.ts";
import { hang, print, shellCommand, type Style } from "./terminal.ts";

const LABELS: Record<Finding["status"], readonly [string, Style]> = {
  ok: ["ok", "green"],
  changed: ["changed", "cyan"],
  planned: ["would", "cyan"],
  warning: ["warning", "yellow"],
  error: ["error", "red"],
};
const INDENT = 8;

export function printFindings(findings: readonly Finding[]): void {
  print(findings.flatMap(({ status, message, fix, commands = [] }) => [
    ...hang(LABELS[status][0].padEnd(INDENT), message, LABELS[status][1]),
    ...fix ? hang(`${" ".repeat(INDENT)}Fix: `, fix + (commands.length ? ":" : "."), "bold") : [],
    ...commands.flatMap((command) => shellCommand(command, INDENT + 2)),
  ]));
}

/** One line for each finding, since a journal or a container's log makes a record of every line. */
function printFindingsUnwrapped(findings: readonly Finding[]): void {
  print(findings.flatMap((finding) => [
    LABELS[finding.status][0].padEnd(INDENT) + describeFinding(finding),
    ...finding.commands?.map((command) => " ".repeat(INDENT + 2) + command) ?? [],
  ]));
}

/** Shows what `setup` or `cleanup` did, and gives its exit status. */
export function reportSteps(steps: readonly Finding[], { format }: LogSettings): number {
  if (format === "json") steps.map(withJsonKeys).forEach(logStep);
  else if (Deno.stdout.isTerminal()) printFindings(steps);
  else printFindingsUnwrapped(steps);
  return steps.some(isError) ? 1 : 0;
}

function logStep({ message, families: _, ...fields }: Finding): void {
  if (fields.status === "error") log.error(message, fields);
  else if (fields.status === "warning") log.warn(message, fields);
  else log.info(message, fields);
}
