/** The one result type for a check of the host, whichever command or part of the agent makes it. */
import type { Family } from "../../rules/model/mod.ts";
import { OperatorError } from "./mod.ts";

const MOST_OF_A_KIND = 5;

/** A step of `setup` or `cleanup`, a check by `doctor`, or a concern of the running agent. */
export interface Finding {
  /**
   * A stable name for scripts, such as `forwarding`. For a concern it is the label of the metric.
   */
  readonly check: string;
  /** `planned` is a change that a dry run would have made. */
  readonly status: "ok" | "changed" | "planned" | "warning" | "error";
  readonly message: string;
  readonly fix?: string;
  /** Shell commands that carry out the fix. */
  readonly commands?: readonly string[];
  /** The families that a fault affects, or absent for all. It is never printed. */
  readonly families?: readonly Family[];
}

export function isError({ status }: Finding): boolean {
  return status === "error";
}

export function needsAttention({ status }: Finding): boolean {
  return status === "error" || status === "warning";
}

/** The system's text for a failure, without the call and path that Deno adds to it. */
export function reasonOf(error: unknown): string {
  return (error instanceof Error ? error.message : String(error)).replace(/ \(os error.*/s, "");
}

export function describeFinding({ message, fix }: Finding): string {
  return fix ? `${message}. ${fix}` : message;
}

/** For where a finding has only one line: the log, and the concerns of `status`. */
export function describeWithCommands(finding: Finding): string {
  return describeFinding(finding) +
    (finding.commands?.map((each) => `: \`${each}\``).join("") ?? "");
}

/** The finding for a thrown error. `fix` is used if the error brings none of its own. */
export function failure(check: string, error: unknown, fix: string): Finding {
  const own = error instanceof OperatorError ? error.fix : undefined;
  return { check, status: "error", message: reasonOf(error), fix: own ?? fix };
}

export function warning(check: string, message: string): Finding {
  return { check, status: "warning", message };
}

/** Cuts a long list short, since one cause such as a dead link can affect a thousand addresses. */
export function firstWarnings(
  check: string,
  messages: readonly string[],
  others: string,
): Finding[] {
  const rest = messages.length - MOST_OF_A_KIND;
  const shown = rest > 1 ? [...messages.slice(0, -rest), `${rest} more ${others}`] : messages;
  return shown.map((message) => warning(check, message));
}
