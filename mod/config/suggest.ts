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

function editDistance(from: string, to: string): number {
  let above = Array.from({ length: to.length + 1 }, (_, column) => column);
  for (let i = 0; i < from.length; i++) {
    const row = [i + 1];
    for (let j = 0; j < to.length; j++) {
      row.push(Math.min(row[j] + 1, above[j + 1] + 1, above[j] + (from[i] === to[j] ? 0 : 1)));
    }
    above = row;
  }
  return above[to.length];
}
