/**
 * The types of value that a setting can have. Flags and the file's scalars both arrive as text, so
 * one parser serves both.
 */
import { formatDuration, parseDuration } from "./duration.ts";

export interface ValueType<T> {
  /** The name of the value in help. A type without one is a switch, which needs no value. */
  readonly placeholder?: string;
  /** Completes the sentence "Give …" in the error for a bad value. */
  readonly expected: string;
  /** Whether a flag given twice adds to its value, instead of replacing it. */
  readonly repeats?: boolean;
  /** Returns undefined for a bad value. */
  parse(raw: unknown): T | undefined;
  /** Returns the value as it is written in the file. Absent if that is the value itself. */
  format?(value: T): unknown;
}

export function scalar<T>(
  placeholder: string | undefined,
  expected: string,
  parse: (text: string) => T | undefined,
): ValueType<T> {
  return {
    placeholder,
    expected,
    parse: (raw) => typeof raw === "string" ? parse(raw.trim()) : undefined,
  };
}

/** The limit for names, paths and URLs, which messages quote in full. It is Linux's PATH_MAX. */
export const MAX_TEXT_LENGTH = 4096;

export function text(placeholder: string): ValueType<string> {
  return scalar(
    placeholder,
    `one line of text, of up to ${MAX_TEXT_LENGTH} characters`,
    (each) => each.length > MAX_TEXT_LENGTH || /\p{Cc}/u.test(each) ? undefined : each,
  );
}

/** Accepts the spellings of Go's flags and those of YAML 1.1, as kube-proxy does. */
export const boolean: ValueType<boolean> = scalar(undefined, "true or false", (word) => {
  if (/^(?:true|t|1|yes|y|on)$/i.test(word)) return true;
  return /^(?:false|f|0|no|n|off)$/i.test(word) ? false : undefined;
});

export function integer(min: number = 0, max: number = 2 ** 31 - 1): ValueType<number> {
  return scalar("N", `a whole number from ${min} to ${max}`, (digits) => {
    const [, sign, magnitude] = /^([+-]?)(\d+(?:\.0+)?|0x[\da-f]+|0o[0-7]+|0b[01]+)$/i
      .exec(digits) ?? [];
    // Go and YAML 1.1 both read a leading zero as octal.
    const size = Number(magnitude?.replace(/^0(?=\d)/, "0o"));
    const value = sign === "-" ? 0 - size : size;
    return value >= min && value <= max ? value : undefined;
  });
}

export const number: ValueType<number> = scalar(
  "N",
  "a number",
  (digits) => digits && Number.isFinite(Number(digits)) ? Number(digits) : undefined,
);

export const duration: ValueType<number> = {
  ...scalar("DURATION", "a duration with its unit, such as 500ms, 30s or 1h30m", parseDuration),
  format: formatDuration,
};

/** A duration that is short enough for a timer. One of over 2^31 ms would fire at once. */
export const period: ValueType<number> = {
  ...duration,
  expected: "a duration with its unit, such as 500ms, 30s or 1h30m, of at most 576h",
  parse(raw: unknown): number | undefined {
    const milliseconds = duration.parse(raw);
    return milliseconds !== undefined && milliseconds <= 576 * 3_600_000 ? milliseconds : undefined;
  },
};

export function oneOf<const T extends string>(placeholder: string, ...words: T[]): ValueType<T> {
  return scalar(
    placeholder,
    `one of ${words.filter(Boolean).join(", ")}`,
    (given) => words.find((word) => word.toLowerCase() === given.toLowerCase()),
  );
}

/** A YAML list, or comma-separated items. */
export function listOf<T>(item: ValueType<T>): ValueType<readonly T[]> {
  return {
    placeholder: `${item.placeholder},...`,
    expected: `a list in which each item is ${item.expected}`,
    repeats: true,
    parse(raw: unknown): T[] | undefined {
      const parts = Array.isArray(raw) ? raw : [raw];
      if (parts.some((part) => typeof part !== "string")) return undefined;
      const items = parts.join(",").split(",").filter((part) => part.trim()).map(item.parse);
      return items.includes(undefined) ? undefined : [...new Set(items as T[])];
    },
  };
}

/** A YAML mapping, or comma-separated `name=true` pairs. */
export const switches: ValueType<Readonly<Record<string, boolean>>> = {
  placeholder: "NAME=BOOL,...",
  expected: "names that are each set to true or false",
  repeats: true,
  parse(raw: unknown): Record<string, boolean> | undefined {
    if (Array.isArray(raw)) return undefined;
    const pairs = typeof raw === "string"
      ? raw.split(",").filter((pair) => pair.trim()).map((pair) => pair.split("="))
      : Object.entries(raw as object);
    const parsed = pairs.map(([name, value]) => [name.trim(), boolean.parse(value)]);
    return parsed.some(([, value]) => value === undefined) ? undefined : Object.fromEntries(parsed);
  },
};

/**
 * Accepts any value and keeps it as text. It is for ignored settings that have a special syntax.
 */
export function unchecked(placeholder: string): ValueType<string> {
  return {
    placeholder,
    expected: "any value",
    parse: (raw) => typeof raw === "string" ? raw : JSON.stringify(raw),
  };
}
