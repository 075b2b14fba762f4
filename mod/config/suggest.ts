import { distance as editDistance } from "fastest-levenshtein";

/** The known name that a mistyped one most likely meant, if any is near. */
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
