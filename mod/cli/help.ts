/** `--help`, from the tables that the parser reads. */
import { IGNORED_SETTINGS } from "../config/table/ignored.ts";
import { describeDefault, type Setting } from "../config/table/setting.ts";
import type { Command } from "../feature/command.ts";
import { SCHEMA } from "../features.ts";
import { WIDTH, wrap } from "../log/terminal.ts";
import { COMMANDS } from "./commands.ts";
import { CLEANUP, HELP, INIT_ONLY, VERSION, WRITE_CONFIG_TO } from "./program_flags.ts";

const TERM_WIDTH = 28;
const ABOUT = "Serves Kubernetes Services on this node through nftables, in place of " +
  "kube-proxy. With no command it runs the agent. Each command has its own --help.";

/** The program's help, or one command's. */
export function helpText(command?: Command): string {
  const usage = command ? [command.name, command.operand ?? []].flat().join(" ") : "[command]";
  const about = command ? [`${command.summary}.`, command.details ?? []].flat().join(" ") : ABOUT;
  const settings = SCHEMA.effective;
  const isAgent = !command || command.name === "run";
  const ignored = IGNORED_SETTINGS.flatMap(({ flag }) => flag ? `--${flag}` : []).join(", ");
  const nameWidth = Math.max(...COMMANDS.map(({ name }) => name.length)) + 2;
  const sections: Record<string, readonly string[]> = {
    "Commands": command
      ? []
      : COMMANDS.map(({ name, summary }) => name.padEnd(nameWidth) + summary),
    "Examples": command?.examples ?? COMMANDS.map((each) => each.examples[0]),
    [`Flags of ${command?.name}`]: command?.flags?.flatMap(flagLines) ?? [],
    "Everyday flags": [...settings.filter((each) => each.everyday), VERSION, HELP].flatMap(
      flagLines,
    ),
    "Flags for compatibility with kube-proxy": [
      ...settings.filter((each) => !each.everyday),
      ...isAgent ? [INIT_ONLY, CLEANUP, WRITE_CONFIG_TO] : [],
    ].flatMap(flagLines),
    "Accepted for compatibility, with no effect": wrap(ignored, WIDTH - 2),
  };
  return [
    `Usage: edgeproxy ${usage} [flags]`,
    wrap(about).join("\n"),
    ...Object.entries(sections).filter(([, lines]) => lines.length).map(([heading, lines]) =>
      [`${heading}:`, ...lines].join("\n  ")
    ),
  ].join("\n\n");
}

function flagLines(setting: Setting): string[] {
  const { flag, short, type, help } = setting;
  if (!flag) return [];
  const term = [short && `-${short},`, `--${flag}`, type.placeholder].filter(Boolean).join(" ");
  const byDefault = describeDefault(setting);
  const text = wrap(byDefault ? `${help} Default: ${byDefault}.` : help, WIDTH - TERM_WIDTH - 2);
  // kube-proxy's longest flags would leave no room beside them, so those get a line to themselves.
  const lines = term.length + 2 > TERM_WIDTH ? ["", ...text] : text;
  return lines.map((line, i) => ((i ? "" : term).padEnd(TERM_WIDTH) + line).trimEnd());
}
