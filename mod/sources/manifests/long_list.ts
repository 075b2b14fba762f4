/** A long list as pieces that are parsed one at a time, and the frame that is left around them. */
import type { Steps } from "../../async/pacer.ts";
import { countLines } from "../../files/yaml/fault.ts";
import type { DocumentText } from "./lines.ts";
import { findListCuts } from "./list_cuts.ts";

/** Some five milliseconds of parsing. */
const LONGEST_UNCUT = 16 * 1024;
/** The one item of the frame's list. */
export const PLACEHOLDER = "(the items)";

export interface CutDocument {
  readonly frame: DocumentText;
  /** Where the list is in the frame. */
  readonly offset: number;
  /** Each is a list. */
  readonly pieces: readonly DocumentText[];
}

export function* cutLongList({ text, firstLine }: DocumentText): Steps<CutDocument | undefined> {
  const cuts = text.length > LONGEST_UNCUT ? yield* findListCuts(text) : undefined;
  if (!cuts) return;
  const { offsets, indent } = cuts;
  const head = text.slice(0, offsets[0]);
  const listLine = firstLine + countLines(head);
  const pieces: DocumentText[] = [];
  let line = listLine;
  for (let i = 1; i < offsets.length; i++) {
    const items = text.slice(offsets[i - 1], offsets[i]);
    pieces.push({
      // Joined when asked for, since a parser would turn each into a copy.
      get text(): string {
        return indent === undefined ? `[${items.slice(i > 1 ? 1 : 0)}\n]` : items;
      },
      firstLine: line,
    });
    line += countLines(items);
    yield;
  }
  const filler = indent === undefined
    ? `"${PLACEHOLDER}"`
    : `${" ".repeat(indent)}- "${PLACEHOLDER}"\n`;
  const gap = { line: listLine, lines: line - listLine - countLines(filler) };
  const frame = { text: head + filler + text.slice(offsets.at(-1)), firstLine, gap };
  return { frame, offset: head.length, pieces };
}
