/** What a command line asks for. Every flag's value is checked here. */
import { type Given, parseOrRefuse } from "../config/given.ts";
import { closest } from "../config/suggest.ts";
import type { Command, Flag } from "../feature/command.ts";
import { SCHEMA } from "../features.ts";
import { configError } from "../log/mod.ts";
import { COMMANDS } from "./commands.ts";
import { SEE_HELP, splitArguments } from "./flags.ts";
import { CLEANUP, HELP, INIT_ONLY, PROGRAM_FLAGS } from "./program_flags.ts";
import { settingFlagsOf } from "./setting_flags.ts";

export interface CommandLine {
  /** Absent where none was named. */
  readonly commandName?: string;
  readonly operands: readonly string[];
  readonly wantsHelp: boolean;
  readonly settingFlags: Given;
  /** The names of all flags that were given. */
  readonly flagNames: readonly string[];
  option<T>(flag: Flag<T>): T;
}

export function parseCommandLine(args: readonly string[]): CommandLine {
  // A flag may come before the command, so those of every command are known here.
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

/** Refuses operands and flags that are not this command's. */
export function checkUsage(command: Command, line: CommandLine): void {
  const seeHelp = `See edgeproxy ${command.name} --help`;
  const extra = line.operands[command.operand ? 1 : 0];
  if (extra !== undefined) {
    throw configError(`${command.name} has no use for "${extra}"`, switchHint(extra) ?? seeHelp);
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

function switchHint(word: string): string | undefined {
  if (/^(?:true|false)$/i.test(word)) return `Join a switch to its value, as in --flag=${word}`;
}
