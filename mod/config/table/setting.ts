import type { ValueType } from "../value_types.ts";

/** One row of the table of settings. It has a flag, a field or both. */
export interface Setting<T = unknown> {
  /** The flag's name, without the leading dashes. */
  readonly flag?: string;
  readonly short?: string;
  /** The dotted path of the field in the configuration file. */
  readonly field?: string;
  readonly type: ValueType<T>;
  readonly default: T;
  /** The default in words, where it depends on something else. */
  readonly defaultText?: string;
  /** Zero selects the default, because kubeadm writes `0s` for a period that was never set. */
  readonly zeroIsDefault?: true;
  /**
   * An empty value turns the setting off. Otherwise an empty field selects the default, as in
   * kube-proxy.
   */
  readonly emptyIsOff?: true;
  /**
   * The value is a path. A command that adopts the agent's settings resolves it against the agent's
   * working directory.
   */
  readonly isPath?: true;
  /** The setting has no effect with manifests, and the log says so. */
  readonly needsCluster?: true;
  /** What a feature's setting bears on. The commands that use that show the flag in their help. */
  readonly affects?: "source" | "selection" | "saved state";
  readonly help: string;
  /** The setting is used often enough to be shown by `edgeproxy --help`. */
  readonly everyday?: true;
  /** Only another command reads the setting, so `edgeproxy run --help` leaves it out. */
  readonly notForAgent?: true;
}

/** Makes the compiler check a row's default against its type. */
export function setting<T>(row: Setting<NoInfer<T>> & { readonly type: ValueType<T> }): Setting<T> {
  return row;
}

/** The default as help shows it. It is empty for an empty value, and for a switch that is off. */
export function describeDefault({ type, default: value, defaultText }: Setting): string {
  return defaultText ?? (value === false ? "" : String(type.format?.(value) ?? value));
}

/** A flag as help shows it, such as `-o, --output FORMAT`. */
export function flagUsage({ flag, short, type }: Setting): string {
  return [short && `-${short},`, `--${flag}`, type.placeholder].filter(Boolean).join(" ");
}
