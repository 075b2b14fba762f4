/** How well this node could serve a load balancer's address, were it the holder. */
import type { Backend } from "../select/candidates.ts";
import type { Frontend } from "../select/frontends.ts";

/** A node that is a `last resort` holds an address only while no other is `sound`. */
export type Fitness = "none" | "last resort" | "sound";

/** For one Service's frontends on the address. One port that works is enough. */
export function fitnessFor(frontends: readonly Frontend[]): Fitness {
  const backends = frontends.flatMap((each) => (each.outsiderSelection ?? each.selection).backends);
  if (backends.some(({ reason }) => !reason || reason === "held")) return "sound";
  // Under the policy Cluster it is still held, so that clients are refused and do not wait.
  return frontends[0].outsiderSelection && backends.every(isDead) ? "none" : "last resort";
}

/** For Services that share the address. */
export function jointFitness(all: readonly Fitness[]): Fitness {
  return all.every((each) => each === all[0]) ? all[0] : "last resort";
}

function isDead({ override, neverAnswered }: Backend): boolean {
  return override === "probe failed" && !neverAnswered;
}
