/** The last warnings and errors, for `edgeproxy report` on a node whose log is out of reach. */

export interface RecentWarning {
  readonly level: string;
  readonly text: string;
  readonly count: number;
  readonly first: string;
  readonly last: string;
}

const MOST_WARNINGS = 100;
const MOST_CHARACTERS = 2000;

/** Keyed by text, so that a warning that repeats pushes no other out. */
const warnings = new Map<string, RecentWarning>();

export function remember(level: string, message: string, fields: object, timestamp: number): void {
  const json = JSON.stringify(fields);
  const text = shortened(json === "{}" ? message : `${message} ${json}`);
  const last = new Date(timestamp).toISOString();
  const { count, first } = warnings.get(text) ?? { count: 0, first: last };
  warnings.delete(text);
  warnings.set(text, { level, text, count: count + 1, first, last });
  if (warnings.size > MOST_WARNINGS) warnings.delete(warnings.keys().next().value!);
}

/** The newest is last. */
export function recentWarnings(): RecentWarning[] {
  return [...warnings.values()];
}

/** Cuts between words, since the report could not recognise half a secret in order to redact it. */
function shortened(text: string): string {
  if (text.length <= MOST_CHARACTERS) return text;
  const words = text.slice(0, MOST_CHARACTERS).split(" ").slice(0, -1);
  return [...words, "..."].join(" ");
}
