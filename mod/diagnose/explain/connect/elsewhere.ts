/** Narrows the checks for a client that enters by another node, whose path cannot be seen here. */
import { type Check, placeName } from "./report.ts";
import type { Trial } from "./trial.ts";

export function forOtherNode(trial: Trial, checks: readonly Check[]): Check[] {
  const { trace: { summary, fix }, toEndpoints } = trial;
  const refusing = toEndpoints.filter(({ result }) => result === "refused").map(placeName);
  // An endpoint that refuses this node refuses any other, but silence may be this node's own fault.
  const holdsAnywhere = ({ step, result, endpoints }: Check): boolean =>
    step === "address" ||
    step === "endpoint" && (result === "passed" || refusing.includes(endpoints?.[0] ?? ""));
  return [
    { step: "client", result: "doubtful", evidence: "inferred", text: summary, fix },
    ...checks.filter(holdsAnywhere),
  ];
}
