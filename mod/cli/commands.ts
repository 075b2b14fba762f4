/** The commands, in the order of `--help`. */
import type { Command } from "./command.ts";
import { CLEANUP, DOCTOR, SETUP } from "./node_commands.ts";

export const COMMANDS: readonly Command[] = [SETUP, DOCTOR, CLEANUP];
