/** Kernel settings: read first, and written only where they fall short. */
import { type KernelFiles, sysctlPath } from "../linux/sysctl.ts";
import { type Finding, reasonOf } from "../log/finding.ts";

export interface Tunable {
  readonly check: string;
  /** As sysctl(8) spells it. */
  readonly name: string;
  readonly value: number;
  /** A limit: a higher value is left alone. */
  readonly orMore?: boolean;
  /** Where to write, if not to the sysctl itself. */
  readonly writeTo?: string;
  /** What goes wrong without it; absent for mere tuning. */
  readonly harm?: string;
}

export const RUN_SETUP = "Run `edgeproxy setup` as root, with the agent's configuration";

/** `plan` says what would be written; `inspect` treats the same as a fault. */
export type Mode = "apply" | "plan" | "inspect";

export function tune(files: KernelFiles, tunable: Tunable, mode: Mode): Finding {
  const { check, name, value, orMore, writeTo = sysctlPath(name), harm } = tunable;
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
    return { check, status: harm ? "error" : "warning", message, fix: RUN_SETUP };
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
