import type { ValueType } from "../value_types.ts";

/** One row of the table. It has a flag, a field or both. */
export interface Setting<T = unknown> {
  /** Without its dashes. */
  readonly flag?: string;
  readonly short?: string;
  /** Its dotted path in the configuration file. */
  readonly field?: string;
  readonly type: ValueType<T>;
  readonly default: T;
  /** The default in words, where it depends on something else. */
  readonly defaultText?: string;
  /** kubeadm writes `0s` for a period that was never set. */
  readonly zeroIsDefault?: true;
  /** In a file an empty value is the default, as it is to kube-proxy, unless this is set. */
  readonly emptyIsOff?: true;
  /** A file or folder. A command resolves it against the folder that the agent runs in. */
  readonly isPath?: true;
  /** It has no effect with manifests, and the log says so. */
  readonly needsCluster?: true;
  readonly help: string;
  /** Listed first in `--help`. */
  readonly everyday?: true;
}

/** Holds a row's default to its type. */
export function setting<T>(row: Setting<NoInfer<T>> & { readonly type: ValueType<T> }): Setting<T> {
  return row;
}

/** The default as help shows it; empty where it is nothing, or a switch that is off. */
export function describeDefault({ type, default: value, defaultText }: Setting): string {
  return defaultText ?? (value === false ? "" : String(type.format?.(value) ?? value));
}
