import { log, type LogSettings } from "../log/log.ts";
import { type Finding, isError } from "../setup/finding.ts";
import { printFindings, printFindingsUnwrapped } from "./findings.ts";

/** Shows what `setup` or `cleanup` did, and gives its exit status. */
export function reportSteps(steps: readonly Finding[], { format }: LogSettings): number {
  if (format === "json") steps.forEach(logStep);
  else if (Deno.stdout.isTerminal()) printFindings(steps);
  else printFindingsUnwrapped(steps);
  return steps.some(isError) ? 1 : 0;
}

function logStep({ message, ...fields }: Finding): void {
  if (fields.status === "error") log.error(message, fields);
  else if (fields.status === "warning") log.warn(message, fields);
  else log.info(message, fields);
}
