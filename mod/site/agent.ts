/** The parts of the site feature that run in the agent. */
import type { AgentContext } from "../feature/feature.ts";
import type { Observer, Overrider } from "../feature/observer.ts";
import { Holds } from "./holds/holds.ts";
import { Outages } from "./outages.ts";
import { PodFinder } from "./pods/finder.ts";
import { OfflineProbes } from "./probes/offline.ts";
import { SiteStatus } from "./status.ts";

/**
 * The order matters: if two overriders set the same field of a pod or address, the later one wins.
 */
export function start(agent: AgentContext): (Observer | Overrider)[] {
  return [
    new Holds(agent),
    new PodFinder(agent),
    new OfflineProbes(agent),
    new Outages(agent),
    new SiteStatus(agent),
  ];
}
