/** What may be parsed in one go. js-yaml cannot pause, and takes some 100 bytes for each value. */
import { parseEvents, YAMLException } from "js-yaml";
import { asFault, YamlFault } from "./fault.ts";

export const MAX_PARSED_LENGTH = 16 * 1024 * 1024;
export const MAX_PARSED_VALUES = 250_000;
/** What begins a line or a value. An escape counts too, since it costs as much. */
const MARK = /[,[{]\n?|[\n\\]|''|(?<!\S)[-?:][ \t]/g;
const SAMPLE_LENGTH = 64 * 1024;

/** Throws a YamlFault. */
export function checkSize(text: string): void {
  const limit = text.length > MAX_PARSED_LENGTH
    ? `${MAX_PARSED_LENGTH >> 20} MiB`
    : hasTooManyValues(text) && `${MAX_PARSED_VALUES} lines and values`;
  if (!limit) return;
  // One missing quote can make all the rest of a list look like one object.
  throw earlySyntaxFault(text) ?? new YamlFault(
    `one object is over the limit of ${limit}`,
    0,
    "Make it smaller, or divide it into several with --- between them",
  );
}

/** Looks only at the start of a long text. */
export function earlySyntaxFault(text: string): YamlFault | undefined {
  try {
    parseEvents(text.slice(0, SAMPLE_LENGTH), {});
  } catch (error) {
    const position = error instanceof YAMLException ? error.mark?.position ?? 0 : 0;
    const isFromTheCut = text.length > SAMPLE_LENGTH && position > SAMPLE_LENGTH * 0.9;
    return isFromTheCut ? undefined : asFault(error);
  }
}

function hasTooManyValues(text: string): boolean {
  return text.length > MAX_PARSED_VALUES &&
    !text.matchAll(MARK).drop(MAX_PARSED_VALUES).next().done;
}
