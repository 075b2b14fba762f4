import type { Family } from "../../rules/model/mod.ts";
import type { Settings } from "../config/settings.ts";
import { type Link, listLinks } from "../kernel/links.ts";
import { KernelFiles } from "../kernel/sysctl.ts";
import { requireLinux } from "./checks/versions.ts";
import { hostFamilies } from "./families.ts";
import { bridgingEvidence } from "./pod_bridges.ts";

/** What every step needs to know of the node. */
export interface Survey {
  readonly settings: Settings;
  readonly files: KernelFiles;
  readonly families: Family[];
  readonly links: readonly Link[];
  /** What shows that pods are bridged; absent where they are not. */
  readonly bridgedBy?: string;
}

/** `sysRoot` stands in for the root above /proc, /sys, /dev, /lib/modules and /etc/cni. */
export function surveyHost(settings: Settings, sysRoot?: string): Survey {
  requireLinux();
  const files = new KernelFiles(sysRoot);
  const links = listLinks();
  const bridgedBy = bridgingEvidence(settings, links, files);
  return { settings, files, families: hostFamilies(files), links, bridgedBy };
}
