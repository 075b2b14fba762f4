/** Reads a sysctl, and writes it only if it does not already have the wanted value. */
import type { Family } from "../../rules/model/mod.ts";
import { type KernelFiles, sysctlPath } from "../linux/sysctl.ts";
import { type Finding, reasonOf } from "../log/finding.ts";

export interface Tunable {
  readonly check: string;
  /** The name as sysctl(8) spells it. */
  readonly name: string;
  readonly value: number;
  /** Set for a limit, so that a higher value is left alone. */
  readonly orMore?: boolean;
  /** The path to write, if it is not the sysctl itself. */
  readonly writeTo?: string;
  /** What breaks without this value. It is absent for a setting that is only tuning. */
  readonly harm?: string;
  /** The families that suffer that harm, if not all do. */
  readonly families?: readonly Family[];
}

export const RUN_SETUP = "Run `edgeproxy setup` as root, with the agent's configuration";

/** `plan` reports what would be written, and `inspect` reports the same things as problems. */
export type Mode = "apply" | "plan" | "inspect";

export function tune(files: KernelFiles, tunable: Tunable, mode: Mode): Finding {
  const { check, name, value, orMore, writeTo = sysctlPath(name), harm, families } = tunable;
  const current = files.readNumber(sysctlPath(name));
  if (current === value || (orMore && current !== undefined && current > value)) {
    return { check, status: "ok", message: `${name} is ${current}` };
  }
  const change = (tense: string): string =>
    `Set ${name}=${value}${current === undefined ? "" : ` (${tense} ${current})`}`;
  if (mode === "plan") return { check, status: "planned", message: change("now") };
  const consequence = harm ? `, so ${harm}` : "";
  if (mode === "inspect") {
    const message = `${name} is ${current ?? "missing"}, not ${value}${consequence}`;
    return {
      check,
      status: harm ? "error" : "warning",
      message,
      fix: RUN_SETUP,
      ...families && { families },
    };
  }
  try {
    files.write(writeTo, value);
    return { check, status: "changed", message: change("was") };
  } catch (error) {
    const message = `Cannot set ${name}=${value} (${reasonOf(error)})${consequence}`;
    const fix = "Run `edgeproxy setup` as root on the host, or in a privileged container";
    return { check, status: "warning", message, fix };
  }
}
