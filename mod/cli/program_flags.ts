/** The flags that choose what the program does, as against how it is set. */
import { boolean, scalar, text } from "../config/value_types.ts";
import { type Flag, toggle } from "../feature/command.ts";

export const HELP: Flag<boolean> = { ...toggle("help", "Show this help."), short: "h" };

/** With a version as its value, kube-proxy runs on and reports that version as its own. */
export const VERSION: Flag<boolean | string> = {
  flag: "version",
  type: scalar<boolean | string>(
    undefined,
    "no value, or raw",
    (word) => /^(?:raw$|v\d)/.test(word) ? word : boolean.parse(word),
  ),
  default: false,
  help: "Print the version, commit and Deno; as JSON with --version=raw.",
};

export const INIT_ONLY = toggle("init-only", "The same as the setup command.");
export const CLEANUP = toggle("cleanup", "The same as the cleanup command.");

export const WRITE_CONFIG_TO: Flag<string> = {
  flag: "write-config-to",
  type: text("PATH"),
  default: "",
  help: "Write the settings in effect as a configuration file, and exit.",
};

export const PROGRAM_FLAGS: readonly Flag[] = [HELP, VERSION, INIT_ONLY, CLEANUP, WRITE_CONFIG_TO];
