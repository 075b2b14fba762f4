import type { LoadedSettings } from "../config/load.ts";
import { reportSteps } from "../log/print_findings.ts";
import { prepareNode, type SetupOptions } from "../setup/setup.ts";

export async function setup({ settings }: LoadedSettings, options: SetupOptions): Promise<number> {
  return reportSteps(await prepareNode(settings, options), settings.log);
}
