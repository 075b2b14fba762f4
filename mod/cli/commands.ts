/** The commands, in the order of `--help`. */
import type { Command } from "./command.ts";

export const COMMANDS: readonly Command[] = [];
