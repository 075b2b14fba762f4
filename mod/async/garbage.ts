/** The build exposes V8's `gc`. It is absent in a run from source. */
const { gc } = globalThis as { gc?: (options: { type: "major"; flavor: Flavor }) => void };

/** A `last-resort` collection also returns freed pages to the system. */
type Flavor = "regular" | "last-resort";

/** Blocks the event loop until the collection is done. */
export function collectGarbage(flavor: Flavor = "regular"): void {
  gc?.({ type: "major", flavor });
}
