import type { LoadedSettings } from "../config/load.ts";
import { boolean, type ValueType } from "../config/value_types.ts";

export interface Flag<T = unknown> {
  /** Without its dashes. */
  readonly flag: string;
  readonly short?: string;
  readonly type: ValueType<T>;
  readonly default: T;
  readonly help: string;
}

export interface Invocation {
  readonly loaded: LoadedSettings;
  readonly operand?: string;
  /** The value of one of the command's own flags. */
  option<T>(flag: Flag<T>): T;
}

export interface Command {
  readonly name: string;
  /** A line for the list of commands. */
  readonly summary: string;
  /** More for the command's own help. */
  readonly details?: string;
  /** `<REQUIRED>` or `[OPTIONAL]`. */
  readonly operand?: string;
  /** Its own; every command takes the settings' flags too. */
  readonly flags?: readonly Flag[];
  readonly examples: readonly string[];
  readonly needsLinux?: true;
  /** It never waits for its log to be read. Other commands do, as a pager expects. */
  readonly isDaemon?: true;
  /** Log how the settings were read, and not just the warnings. */
  readonly logsSettings?: true;
  /** Imports its body, so that no command loads another's code. A number is the exit status. */
  start(invocation: Invocation): Promise<number | void>;
}

export function toggle(flag: string, help: string): Flag<boolean> {
  return { flag, type: boolean, default: false, help };
}
