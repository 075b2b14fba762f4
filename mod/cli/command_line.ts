/** Parses a command line into a command, its operands and its flags, and checks their values. */
import { type Given, parseOrRefuse } from "../config/given.ts";
import { closest } from "../config/suggest.ts";
import { boolean, scalar, text } from "../config/value_types.ts";
import { type Command, type Flag, toggle } from "../feature/command.ts";
import { SCHEMA } from "../features.ts";
import { configError } from "../log/mod.ts";
import { COMMANDS } from "./commands.ts";
import { SEE_HELP, splitArguments } from "./flags.ts";
import { settingFlagsOf } from "./setting_flags.ts";

// These flags choose what the program does. They are not settings, and have no field in the file.
export const HELP: Flag<boolean> = { ...toggle("help", "Show this help."), short: "h" };

/**
 * kube-proxy also takes a version as the value, and then runs and reports that version as its own.
 * edgeproxy accepts that form and ignores it.
 */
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

export interface CommandLine {
  /** Absent if the line names no command. */
  readonly commandName?: string;
  readonly operands: readonly string[];
  readonly wantsHelp: boolean;
  readonly settingFlags: Given;
  /** The names of all flags that were given. */
  readonly flagNames: readonly string[];
  option<T>(flag: Flag<T>): T;
}

export function parseCommandLine(args: readonly string[]): CommandLine {
  // A flag may come before the command's name, so the parser must know the flags of every command.
  const ownFlags = COMMANDS.flatMap((command) => command.flags ?? []);
  const { flags, words } = splitArguments(args, [...PROGRAM_FLAGS, ...SCHEMA.all, ...ownFlags]);
  const option = <T>({ flag, type, default: byDefault }: Flag<T>): T =>
    flags.has(flag) ? parseOrRefuse(type, flags.get(flag), { name: `--${flag}` }) : byDefault;

  const settingFlags = settingFlagsOf(option);
  const saysHelp = words[0] === "help";
  const [word, ...operands] = words.slice(saysHelp ? 1 : 0);
  const named = new Set([
    ...option(INIT_ONLY) ? ["setup"] : [],
    ...option(CLEANUP) ? ["cleanup"] : [],
    ...word === undefined || word === "run" ? [] : [knownCommand(word).name],
  ]);
  if (named.size > 1) {
    throw configError(`Cannot do both ${[...named].join(" and ")}`, "Ask for one at a time");
  }
  return {
    commandName: [...named][0] ?? word,
    operands,
    wantsHelp: saysHelp || option(HELP),
    settingFlags,
    flagNames: [...flags.keys()],
    option,
  };
}

export function knownCommand(name: string): Command {
  const command = COMMANDS.find((each) => each.name === name);
  if (command) return command;
  const meant = closest(name, COMMANDS.map((each) => each.name));
  throw configError(
    `Unknown command "${name}"`,
    switchHint(name) ?? (meant ? `Did you mean ${meant}?` : SEE_HELP),
  );
}

/** Refuses operands and flags that the command does not take. */
export function checkUsage(command: Command, line: CommandLine): void {
  const seeHelp = `See edgeproxy ${command.name} --help`;
  const extra = line.operands[command.operand ? 1 : 0];
  if (extra !== undefined) {
    throw configError(
      `${command.name} does not take the argument "${extra}"`,
      switchHint(extra) ?? seeHelp,
    );
  }
  if (command.operand?.startsWith("<") && !line.operands.length) {
    throw configError(`${command.name} needs ${command.operand}`, `Try: ${command.examples[0]}`);
  }
  for (const name of line.flagNames) {
    const owners = COMMANDS.filter((each) => each.flags?.some(({ flag }) => flag === name));
    if (owners.length && !owners.includes(command)) {
      const names = owners.map((owner) => owner.name).join(", ");
      throw configError(`--${name} is a flag of ${names}, not of ${command.name}`, seeHelp);
    }
  }
  for (const flag of command.flags ?? []) line.option(flag);
}

/** `--flag false` reads as a switch that is on, followed by a stray word. */
function switchHint(word: string): string | undefined {
  if (/^(?:true|false)$/i.test(word)) {
    return `Attach a boolean value to its flag, as in --flag=${word}`;
  }
}
