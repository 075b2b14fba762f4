/** The build exposes it; a run from source goes without. */
const { gc } = globalThis as { gc?: (options: { type: "major"; flavor: Flavor }) => void };

/** The last resort also gives pages back to the system. */
type Flavor = "regular" | "last-resort";

/** Stops the loop meanwhile. */
export function collectGarbage(flavor: Flavor = "regular"): void {
  gc?.({ type: "major", flavor });
}
