/** Flags over the file over the defaults. */
import { readConfigFile } from "./config_file.ts";
import { readFields } from "./fields.ts";
import { Given, type Note } from "./given.ts";
import { moveFlagsToModeSection } from "./proxy_mode.ts";
import { type Environment, resolveSettings } from "./resolve.ts";
import type { Settings } from "./settings.ts";
import { type Schema, TABLE } from "./table/table.ts";
import { settingsWithoutEffect } from "./without_effect.ts";

export interface LoadedSettings {
  readonly settings: Settings;
  /** What the operator should know of how the settings were read. */
  readonly notes: readonly Note[];
  /** Reads the file again under the same flags. Bad content throws an OperatorError. */
  reload(): LoadedSettings;
}

export function loadSettings(
  schema: Schema,
  flags: Given,
  environment: Environment = (name) => Deno.env.get(name),
): LoadedSettings {
  const notes: Note[] = [];
  const path = flags.value(TABLE.config);
  const fields = path ? readFields(schema, path, readConfigFile(path, notes), notes) : new Given();
  const given = merge(fields, flags);
  const settings = resolveSettings(schema, given, environment, notes);
  notes.push(...settingsWithoutEffect(schema, given));
  return { settings, notes, reload: () => loadSettings(schema, flags, environment) };
}

function merge(fields: Given, flags: Given): Given {
  const given = new Given([...fields, ...flags]);
  moveFlagsToModeSection(given);
  for (const [setting, { value }] of given) {
    if (setting.zeroIsDefault && value === 0) given.delete(setting);
  }
  // An unset variable in `--hostname-override=$NAME` leaves the choice to the next in line.
  const nameInFile = fields.get(TABLE.hostnameOverride);
  if (nameInFile && !given.value(TABLE.hostnameOverride)) {
    given.set(TABLE.hostnameOverride, nameInFile);
  }
  // A flag also beats a different field that would leave it with no effect.
  const namesCluster = flags.value(TABLE.kubeconfig) || flags.value(TABLE.master) ||
    flags.value(TABLE.apiServers).length;
  if (namesCluster && !flags.has(TABLE.manifests)) given.delete(TABLE.manifests);
  if (flags.value(TABLE.master) && !flags.has(TABLE.apiServers)) given.delete(TABLE.apiServers);
  return given;
}
