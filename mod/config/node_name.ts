/** Which Node this machine is. */
import { attempt } from "../async/mod.ts";
import { readTextFile } from "../files/text_file.ts";
import type { Given } from "./given.ts";
import { TABLE } from "./table/table.ts";

export interface NodeName {
  readonly name: string;
  /** Where it came from, for the log. */
  readonly origin: string;
  /** Whether it was set, as against found on the machine. */
  readonly overridden: boolean;
}

/** Where setup records the name; the first that exists counts. */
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
    if (name?.trim()) return { name: tidy(name), origin, overridden: true };
  }
  for (const path of recordPaths) {
    // A state directory that is missing, closed to this user or on a bad disk must stop nothing.
    const name = tidy(attempt(() => readTextFile(path, 1024)) ?? "");
    if (name) return { name, origin: path, overridden: false };
  }
  return { name: tidy(Deno.hostname()), origin: "the hostname", overridden: false };
}

function tidy(name: string): string {
  return name.trim().toLowerCase();
}
