/** Finds the name of this machine's Node. */
import { attempt } from "../async/mod.ts";
import { readTextFile } from "../files/text_file.ts";
import type { Given } from "./given.ts";
import { TABLE } from "./table/table.ts";

export interface NodeName {
  readonly name: string;
  /** Where the name came from, for the log. */
  readonly origin: string;
  /** True if the operator set the name, and false if it was found on the machine. */
  readonly overridden: boolean;
}

/** The files in which `setup` records the name. The first that contains one is used. */
export function recordedNodeNamePaths(stateDirectory: string, runtimeDirectory: string): string[] {
  return [`${stateDirectory}/node-name`, `${runtimeDirectory}/node-name`];
}

export function findNodeName(
  given: Given,
  fromEnvironment: string | undefined,
  recordPaths: readonly string[],
): NodeName {
  const override = given.value(TABLE.hostnameOverride);
  const { name: field, file } = given.place(TABLE.hostnameOverride);
  const overrides: [origin: string, name: string | undefined][] = [
    [field, file ? undefined : override],
    ["$NODE_NAME", fromEnvironment],
    [`${field} in ${file}`, override],
  ];
  for (const [origin, name] of overrides) {
    if (name?.trim()) return { name: normalise(name), origin, overridden: true };
  }
  for (const path of recordPaths) {
    // A state directory that is missing, unreadable or on a failing disk must not prevent a start.
    const name = normalise(attempt(() => readTextFile(path, 1024)) ?? "");
    if (name) return { name, origin: path, overridden: false };
  }
  return { name: normalise(Deno.hostname()), origin: "the hostname", overridden: false };
}

function normalise(name: string): string {
  return name.trim().toLowerCase();
}
