/**
 * The table of settings. The flags, the fields of the configuration file, `--help`, `/configz` and
 * the reference page are all made from it.
 */
import type { Given, Note } from "../given.ts";
import type { Settings } from "../settings.ts";
import { KERNEL_SETTINGS, LOG_SETTINGS, MONITORING_SETTINGS } from "./host.ts";
import { IGNORED_SETTINGS } from "./ignored.ts";
import type { Setting } from "./setting.ts";
import { SOURCE_SETTINGS, STATE_SETTINGS } from "./sources.ts";
import { MODE_SETTINGS, TRAFFIC_SETTINGS } from "./traffic.ts";

/** The core's settings, by name. Each feature has a table of its own. */
export const TABLE = {
  ...SOURCE_SETTINGS,
  ...TRAFFIC_SETTINGS,
  ...MODE_SETTINGS,
  ...STATE_SETTINGS,
  ...MONITORING_SETTINGS,
  ...LOG_SETTINGS,
  ...KERNEL_SETTINGS,
};

/** The settings that `--help` and the reference page show under one heading. */
export interface Subject {
  readonly title: string;
  readonly table: Readonly<Record<string, Setting>>;
}

/** A feature's settings, and how they become fields of `Settings`. */
export interface SettingsGroup extends Subject {
  /** Returns `settings` with the group's own fields added. */
  resolve(settings: Settings, given: Given, notes: Note[]): Settings;
}

/** The settings of the core and of the features together. */
export class Schema {
  /** In the order of `--help` and of the reference page. */
  readonly subjects: readonly Subject[];
  /** The settings that have an effect. */
  readonly effective: readonly Setting[];
  /** `effective`, and the settings that are accepted only because kube-proxy has them. */
  readonly all: readonly Setting[];

  constructor(readonly groups: readonly SettingsGroup[]) {
    this.subjects = [
      { title: "The cluster and the node", table: SOURCE_SETTINGS },
      { title: "Traffic", table: TRAFFIC_SETTINGS },
      { title: "Masquerading and sync periods", table: MODE_SETTINGS },
      { title: "Saved state", table: STATE_SETTINGS },
      ...groups,
      { title: "Health and metrics", table: MONITORING_SETTINGS },
      { title: "The kernel", table: KERNEL_SETTINGS },
      { title: "Logging", table: LOG_SETTINGS },
    ];
    this.effective = [TABLE, ...groups.map(({ table }) => table)].flatMap(Object.values);
    this.all = [...this.effective, ...IGNORED_SETTINGS];
  }
}
