/** Extracts the settings from a parsed command line. */
import { Given } from "../config/given.ts";
import type { Invocation } from "../feature/command.ts";
import { SCHEMA } from "../features.ts";

type Option = Invocation["option"];

export function settingFlagsOf(option: Option): Given {
  const given = new Given();
  for (const setting of SCHEMA.all) {
    const { flag } = setting;
    const typed = flag && asTyped(option, flag);
    if (!flag || typed === undefined) continue;
    // An empty flag overrides the file with the default, unless an empty value means "off".
    const resets = typed === "" && typeof setting.default === "string" && !setting.emptyIsOff;
    const value = resets ? setting.default : option({ ...setting, flag });
    given.set(setting, { name: `--${flag}`, value });
  }
  return given;
}

/** The settings' flags as they were typed, to pass on to another run of the program. */
export function settingArguments(option: Option): string[] {
  return SCHEMA.all.flatMap(({ flag }) => {
    const typed = flag && asTyped(option, flag);
    return typed === undefined ? [] : [`--${flag}=${typed}`];
  });
}

function asTyped(option: Option, flag: string): string | undefined {
  const type = { expected: "text", parse: String };
  return option<string | undefined>({ flag, type, default: undefined, help: "" });
}
