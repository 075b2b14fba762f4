/** `edgeproxy render`: prints the whole ruleset as nftables JSON. */
import { wholeRuleset } from "../../rules/nft/mod.ts";
import type { LoadedSettings } from "../config/load.ts";
import { log } from "../log/mod.ts";
import { print } from "../log/terminal.ts";
import { openSource } from "../sources/open.ts";
import { rulesetOf } from "./offline.ts";

export async function render({ settings }: LoadedSettings): Promise<void> {
  const ruleset = rulesetOf(await (await openSource(settings)).list(), settings);
  for (const key of ruleset.state.serviceKeys()) {
    for (const { message, service } of ruleset.problemsOf(key)) log.warn(message, { service });
  }
  // Print one command on each line, so that two outputs can be compared with diff.
  const commands = wholeRuleset(ruleset).map((command, i, all) =>
    JSON.stringify(command) + (i < all.length - 1 ? "," : "")
  );
  print(['{"nftables":[', ...commands, "]}"]);
}
