/** `--help`. Only this file loads commander, whose imports would slow every start of the agent. */
import { Command as Page, type Help, Option } from "commander";
import { IGNORED_SETTINGS } from "../../config/table/ignored.ts";
import { describeDefault, type Setting } from "../../config/table/setting.ts";
import { TABLE } from "../../config/table/table.ts";
import type { Command } from "../command.ts";
import { CLEANUP, HELP, INIT_ONLY, VERSION, WRITE_CONFIG_TO } from "../program_flags.ts";
import { COMMANDS } from "./mod.ts";

const WIDTH = 80;
const TEXT_COLUMN = 30;
const ABOUT = "Serves Kubernetes Services on this node through nftables, in place of " +
  "kube-proxy. With no command it runs the agent. Each command has its own --help.";

/** The program's help, or one command's. */
export function helpText(command?: Command): string {
  const page = command
    ? new Page(`edgeproxy ${command.name}`)
      .usage([command.operand ?? [], "[flags]"].flat().join(" "))
      .description([`${command.summary}.`, command.details ?? []].flat().join(" "))
    : new Page("edgeproxy").usage("[command] [flags]").description(ABOUT);
  page.helpOption(false).configureHelp({ helpWidth: WIDTH, formatItem });
  const wrap = (text: string, width: number): string => page.createHelp().boxWrap(text, width);
  const addFlags = (heading: string, flags: readonly Setting[]): void => {
    for (const each of flags) if (each.flag) page.addOption(asOption(each).helpGroup(heading));
  };

  const settings: Setting[] = Object.values(TABLE);
  const isAgent = !command || command.name === "run";
  addFlags(`Flags of ${command?.name}:`, command?.flags?.filter((flag) => !flag.hidden) ?? []);
  addFlags("Everyday flags:", [...settings.filter((each) => each.everyday), VERSION, HELP]);
  addFlags("Flags for compatibility with kube-proxy:", [
    ...settings.filter((each) => !each.everyday),
    ...isAgent ? [INIT_ONLY, CLEANUP, WRITE_CONFIG_TO] : [],
  ]);
  const ignored = IGNORED_SETTINGS.flatMap(({ flag }) => flag ? `--${flag}` : []).join(", ");

  // Commands and examples go above the long list of flags, where commander would put them below.
  const [usage, description, ...flagGroups] = page.helpInformation().trimEnd().split("\n\n");
  const examples = command?.examples ?? COMMANDS.map((each) => each.examples[0]);
  return [
    usage,
    description,
    ...command
      ? []
      : [section("Commands:", COMMANDS.map(({ name, summary }) => name.padEnd(10) + summary))],
    section("Examples:", examples),
    ...flagGroups,
    section("Accepted for compatibility, with no effect:", wrap(ignored, WIDTH - 2).split("\n")),
  ].join("\n\n");
}

function section(heading: string, lines: readonly string[]): string {
  return [heading, ...lines].join("\n  ");
}

function asOption(setting: Setting): Option {
  const { flag, short, type, help } = setting;
  const byDefault = describeDefault(setting);
  const option = new Option(`--${flag}`, byDefault ? `${help} Default: ${byDefault}.` : help);
  option.flags = [short && `-${short},`, `--${flag}`, type.placeholder].filter(Boolean).join(" ");
  return option;
}

/** kube-proxy's longest flags would leave no room beside them, so those get a line to themselves. */
function formatItem(term: string, _termWidth: number, description: string, help: Help): string {
  const indent = `\n${" ".repeat(TEXT_COLUMN)}`;
  const head = `  ${term}  `;
  const text = help.boxWrap(description, WIDTH - TEXT_COLUMN).replaceAll("\n", indent);
  return (head.length > TEXT_COLUMN ? head.trimEnd() + indent : head.padEnd(TEXT_COLUMN)) + text;
}
