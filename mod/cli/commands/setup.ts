import type { LoadedSettings } from "../../config/load.ts";
import { prepareNode, type SetupOptions } from "../../setup/setup.ts";
import { reportSteps } from "../findings.ts";

export async function setup({ settings }: LoadedSettings, options: SetupOptions): Promise<number> {
  return reportSteps(await prepareNode(settings, options), settings.log);
}
