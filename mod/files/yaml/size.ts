/**
 * Limits how much text is parsed in one call. js-yaml cannot pause, and uses about 100 bytes for
 * each value.
 */
import { parseEvents, YAMLException } from "js-yaml";
import { asFault, YamlFault } from "./fault.ts";

export const MAX_PARSED_LENGTH = 16 * 1024 * 1024;
export const MAX_PARSED_VALUES = 250_000;
/** Matches the start of a line or of a value. An escape counts too, because it costs as much. */
const MARK = /[,[{]\n?|[\n\\]|''|(?<!\S)[-?:][ \t]/g;
const SAMPLE_LENGTH = 64 * 1024;

/** Throws a YamlFault if the text is too large to parse in one call. */
export function checkSize(text: string): void {
  const limit = text.length > MAX_PARSED_LENGTH
    ? `${MAX_PARSED_LENGTH >> 20} MiB`
    : hasTooManyValues(text) && `${MAX_PARSED_VALUES} lines and values`;
  if (!limit) return;
  // One missing quote can make the rest of a list look like a single object. The syntax error is
  // then the more useful message.
  throw earlySyntaxFault(text) ?? new YamlFault(
    `one object is over the limit of ${limit}`,
    0,
    "Make it smaller, or divide it into several with --- between them",
  );
}

/** Looks for a syntax error in the first `SAMPLE_LENGTH` characters. */
export function earlySyntaxFault(text: string): YamlFault | undefined {
  try {
    parseEvents(text.slice(0, SAMPLE_LENGTH), {});
  } catch (error) {
    const position = error instanceof YAMLException ? error.mark?.position ?? 0 : 0;
    const isDueToTruncation = text.length > SAMPLE_LENGTH && position > SAMPLE_LENGTH * 0.9;
    return isDueToTruncation ? undefined : asFault(error);
  }
}

function hasTooManyValues(text: string): boolean {
  return text.length > MAX_PARSED_VALUES &&
    !text.matchAll(MARK).drop(MAX_PARSED_VALUES).next().done;
}
