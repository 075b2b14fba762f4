/** Every setting. Flags, the file, `--help`, `/configz` and the reference page all come from here. */
import { ANNOUNCE_SETTINGS } from "./announce.ts";
import { KERNEL_SETTINGS, MONITORING_SETTINGS } from "./host.ts";
import { IGNORED_SETTINGS } from "./ignored.ts";
import type { Setting } from "./setting.ts";
import { SITE_SETTINGS } from "./site.ts";
import { OFFLINE_SETTINGS, SOURCE_SETTINGS } from "./sources.ts";
import { MODE_SETTINGS, TRAFFIC_SETTINGS } from "./traffic.ts";

/** The settings that have an effect, by name. */
export const TABLE = {
  ...SOURCE_SETTINGS,
  ...TRAFFIC_SETTINGS,
  ...MODE_SETTINGS,
  ...OFFLINE_SETTINGS,
  ...SITE_SETTINGS,
  ...ANNOUNCE_SETTINGS,
  ...MONITORING_SETTINGS,
  ...KERNEL_SETTINGS,
};

export const ALL_SETTINGS: readonly Setting[] = [...Object.values(TABLE), ...IGNORED_SETTINGS];
