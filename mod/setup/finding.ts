import { OperatorError } from "../log/mod.ts";

/** The result of one step of `setup` or `cleanup`, or of one check by `doctor`. */
export interface Finding {
  /** A fixed name for scripts, such as `forwarding`. */
  readonly check: string;
  /** `planned` is a change that a dry run held back. */
  readonly status: "ok" | "changed" | "planned" | "warning" | "error";
  readonly message: string;
  readonly mend?: string;
  /** Shell commands that carry out the mend. */
  readonly commands?: readonly string[];
}

export function isError({ status }: Finding): boolean {
  return status === "error";
}

export function isTrouble({ status }: Finding): boolean {
  return status === "error" || status === "warning";
}

/** The system's words for a failure, without the call and path that Deno adds to them. */
export function reasonOf(error: unknown): string {
  return (error instanceof Error ? error.message : String(error)).replace(/ \(os error.*/s, "");
}

export function describeFinding({ message, mend }: Finding): string {
  return mend ? `${message}. ${mend}` : message;
}

/** `mend` is for an error that brings none of its own. */
export function failure(check: string, error: unknown, mend: string): Finding {
  const own = error instanceof OperatorError ? error.mend : undefined;
  return { check, status: "error", message: reasonOf(error), mend: own ?? mend };
}
