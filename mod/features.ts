/** The features. Nothing else imports their folders, so each can be read, or removed, alone. */
import { Schema } from "./config/table/table.ts";
import { DNS } from "./dns/mod.ts";
import type { Feature, FeatureDiagnosis } from "./feature/feature.ts";
import { SITE } from "./site/mod.ts";
import { VIP } from "./vip/mod.ts";

export const FEATURES: readonly Feature[] = [SITE, DNS, VIP];

/** The core's settings, and the features'. */
export const SCHEMA = new Schema(FEATURES);

export function loadDiagnoses(): Promise<FeatureDiagnosis[]> {
  return Promise.all(FEATURES.map((each) => each.loadDiagnosis()));
}
