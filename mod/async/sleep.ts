const REST_FACTOR = 4;
const LONGEST_REST_MS = 5000;

/** A sweep reads a whole table, so under churn sweeps get about a fifth of the time. */
export function restAfter(start: number): Promise<void> {
  return wait(Math.min((performance.now() - start) * REST_FACTOR, LONGEST_REST_MS));
}

export function wait(ms: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, ms));
}
