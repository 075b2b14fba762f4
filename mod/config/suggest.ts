import { distance as editDistance } from "fastest-levenshtein";

/** Returns the known name that is closest to a mistyped one, if any is close enough. */
export function closest(given: string, known: Iterable<string>): string | undefined {
  const typed = simplify(given);
  let best: string | undefined;
  let bestDistance = Math.max(2, Math.floor(typed.length / 4)) + 1;
  for (const name of known) {
    const simple = simplify(name);
    if (Math.abs(simple.length - typed.length) >= bestDistance) continue;
    const distance = editDistance(typed, simple);
    if (distance < Math.min(bestDistance, simple.length)) [best, bestDistance] = [name, distance];
  }
  return best;
}

function simplify(name: string): string {
  return name.toLowerCase().replace(/[-_]/g, "");
}
