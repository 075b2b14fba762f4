/** `--write-config-to`, which writes the effective settings as a configuration file. */
import { dump } from "js-yaml";
import type { Settings } from "../config/settings.ts";
import { describeError, log, OperatorError } from "../log/mod.ts";

export function writeConfig(path: string, settings: Settings): void {
  try {
    Deno.writeTextFileSync(path, dump(settings.configz, { noRefs: true }));
  } catch (cause) {
    throw new OperatorError(`Cannot write ${path}: ${describeError(cause)}`, {
      fix: "Give --write-config-to a file in a folder that you may write to",
      cause,
    });
  }
  log.info(`Wrote the configuration to ${path}`);
}
