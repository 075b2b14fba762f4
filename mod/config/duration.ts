/** Converts between Go's durations, such as `1h30m` and `0.5s`, and milliseconds. */

const UNIT_MS: Readonly<Record<string, number>> = {
  ns: 1e-6,
  us: 1e-3,
  "\u00b5s": 1e-3,
  "\u03bcs": 1e-3,
  ms: 1,
  s: 1000,
  m: 60_000,
  h: 3_600_000,
};
const TERM = /(\d+\.?\d*|\.\d+)(ns|[u\u00b5\u03bc]s|ms|s|m|h)/gy;
/** Go counts nanoseconds in 63 bits. */
const LONGEST_MS = 2 ** 63 / 1e6;

/** Returns undefined for invalid text, and for a negative duration, which no setting takes. */
export function parseDuration(text: string): number | undefined {
  const unsigned = text.replace(/^\+/, "");
  if (unsigned === "0") return 0;
  let milliseconds = 0;
  let length = 0;
  for (const [term, amount, unit] of unsigned.matchAll(TERM)) {
    milliseconds += Number(amount) * UNIT_MS[unit];
    length += term.length;
  }
  if (!length || length !== unsigned.length || milliseconds > LONGEST_MS) return undefined;
  return Math.round(milliseconds * 1e6) / 1e6;
}

export function formatDuration(milliseconds: number): string {
  if (milliseconds > 0 && milliseconds < 1000) return `${milliseconds}ms`;
  const hours = Math.floor(milliseconds / UNIT_MS.h);
  const minutes = Math.floor(milliseconds % UNIT_MS.h / UNIT_MS.m);
  const seconds = milliseconds % UNIT_MS.m / UNIT_MS.s;
  return `${hours ? `${hours}h` : ""}${hours || minutes ? `${minutes}m` : ""}${seconds}s`;
}
