/** Every setting. Flags, the file, `--help`, `/configz` and the reference page all come from here. */
import type { Given, Note } from "../given.ts";
import type { Settings } from "../settings.ts";
import { KERNEL_SETTINGS, MONITORING_SETTINGS } from "./host.ts";
import { IGNORED_SETTINGS } from "./ignored.ts";
import type { Setting } from "./setting.ts";
import { OFFLINE_SETTINGS, SOURCE_SETTINGS } from "./sources.ts";
import { MODE_SETTINGS, TRAFFIC_SETTINGS } from "./traffic.ts";

/** The settings of the core, by name. Each feature has a table of its own. */
export const TABLE = {
  ...SOURCE_SETTINGS,
  ...TRAFFIC_SETTINGS,
  ...MODE_SETTINGS,
  ...OFFLINE_SETTINGS,
  ...MONITORING_SETTINGS,
  ...KERNEL_SETTINGS,
};

/** A feature's rows, and how they become `Settings`. */
export interface SettingsGroup {
  /** The heading in `--help` and on the reference page. */
  readonly title: string;
  readonly table: Readonly<Record<string, Setting>>;
  /** Returns `settings` with the group's own fields added. */
  resolve(settings: Settings, given: Given, notes: Note[]): Settings;
}

export class Schema {
  /** The settings that have an effect. */
  readonly effective: readonly Setting[];
  /** With those that are accepted only because kube-proxy has them. */
  readonly all: readonly Setting[];

  constructor(readonly groups: readonly SettingsGroup[]) {
    this.effective = [TABLE, ...groups.map(({ table }) => table)].flatMap(Object.values);
    this.all = [...this.effective, ...IGNORED_SETTINGS];
  }
}
