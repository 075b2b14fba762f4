/**
 * Cuts a long list into pieces that are parsed one at a time, and a frame: the document with a
 * placeholder where the items were. This file only finds the boundaries between items. The parsing
 * is left to js-yaml and JSON.parse.
 *
 * Neither js-yaml nor `yaml` offers a way to stream the items of a list. These are the costs of
 * parsing a List of 60 MiB with 156,000 Services, dropping each item as early as the method allows:
 *
 *     Method                                      CPU time   Longest stall   Peak RSS
 *     These pieces, through js-yaml 5.6              3.9 s            8 ms    166 MiB
 *     js-yaml's events, which come as one array      4.0 s        2,400 ms  1,209 MiB
 *     yaml 2.9, taking items off Parser.stack       34.2 s           34 ms    185 MiB
 *
 * The Parser and Composer of `yaml` emit only whole documents, and took 365 MiB for a List of
 * 4 MiB. Taking finished items off the Parser's stack avoids that, but is nine times slower,
 * and would still need our code for brackets, for anchors across items, and for the limits.
 */
import type { Steps } from "../../async/pacer.ts";
import { countLines } from "../../files/yaml/fault.ts";
import type { DocumentText } from "./lines.ts";

/** A document of this length takes about 5 ms to parse, so a shorter one is not cut. */
const LONGEST_UNCUT = 16 * 1024;
/** The only item of the frame's list. */
export const PLACEHOLDER = "(the items)";

/**
 * A piece is small so that the parser's garbage is collected in V8's young generation, and never
 * grows the old one.
 */
const PIECE_LENGTH = 2 * 1024;

const GAP = /\s*(?:#[^\n]*|(?<![^\n])(?:%[^\n]*|---(?!\S)))?/y;
const ITEMS_KEY = /(["']?)items\1[ \t]*:(?!\S)/y;
const FLOW_ITEMS_KEY = /(["']?)items\1\s*:/y;
const DASH = /-(?!\S)/y;
const INDENT = / */y;
const BLANK = /[ \t]*(?:[#\n]|$)/y;
/**
 * Matches one token of flow style: white space, a colon, or text in which brackets and commas have
 * no meaning.
 */
const FLOW_TEXT = new RegExp(
  [
    /\s+/,
    /:(?:(?=[\s[\]{},])|(?<=["'\]}]\s*:))/,
    /"[^"\\]*(?:\\[^][^"\\]*){0,250000}"?/,
    /'[^']*'?/,
    /#[^\n]*/,
    /[&!*][^\s[\]{},]*/,
    /\S[^[\]{},:#]*(?:(?:(?<=\S)#|:(?![\s[\]{},]))[^[\]{},:#]*){0,250000}/,
  ].map(({ source }) => source).join("|"),
  "y",
);

interface ListCuts {
  /**
   * The start of the first piece, and then the end of each. A piece in brackets ends at a comma.
   */
  readonly offsets: readonly number[];
  /** The indentation of the list's dashes. Absent for a list in brackets. */
  readonly indent?: number;
}

export interface CutDocument {
  readonly frame: DocumentText;
  /** The offset of the list in the frame. */
  readonly offset: number;
  /** Each piece is a valid list by itself. */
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
      // Build the text on demand. Parsing flattens a joined string into a copy, which would
      // otherwise stay in memory.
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

/** Finds the cuts in the document itself if it is a list, and otherwise in its `items`. */
function* findListCuts(text: string): Steps<ListCuts | undefined> {
  const root = yield* skipGap(text, 0);
  const start = text[root] === "{"
    ? yield* findFlowItems(text, root)
    : text[root] === "[" || endOf(DASH, text, root)
    ? root
    : yield* findBlockItems(text, root);
  if (start === undefined) return;
  if (text[start] === "[") return yield* cutFlow(text, start + 1);
  if (endOf(DASH, text, start)) return yield* cutBlock(text, start);
}

/** Returns the end of a match at `offset`, or 0 if there is none. */
function endOf(pattern: RegExp, text: string, offset: number): number {
  pattern.lastIndex = offset;
  return pattern.test(text) ? pattern.lastIndex : 0;
}

/** True once in every 16 KiB. Yielding at each line or token would cost more than the scan. */
function crossesStep(from: number, to: number): boolean {
  return from >> 14 !== to >> 14;
}

function* skipGap(text: string, offset: number): Steps<number> {
  for (let end; (end = endOf(GAP, text, offset)) > offset; offset = end) {
    if (crossesStep(offset, end)) yield;
  }
  return offset;
}

function startOfLine(text: string, offset: number): number {
  return text.lastIndexOf("\n", offset) + 1;
}

function nextLine(text: string, offset: number): number {
  return text.indexOf("\n", offset) + 1 || text.length;
}

function* findBlockItems(text: string, root: number): Steps<number | undefined> {
  const first = startOfLine(text, root);
  for (let line = first, next; line < text.length; line = next) {
    const content = endOf(INDENT, text, line);
    const end = content - line === root - first && endOf(ITEMS_KEY, text, content);
    if (end) return yield* skipGap(text, end);
    if (crossesStep(line, next = nextLine(text, line))) yield;
  }
}

/** Every line of an item is indented further than the item's dash, even inside a string. */
function* cutBlock(text: string, dash: number): Steps<ListCuts | undefined> {
  let line = startOfLine(text, dash);
  if (endOf(INDENT, text, line) !== dash) return;
  const [offsets, indent] = [[line], dash - line];
  for (let next; line < text.length; line = next) {
    if (crossesStep(line, next = nextLine(text, line))) yield;
    const content = endOf(INDENT, text, line);
    if (content - line > indent || endOf(BLANK, text, content)) continue;
    if (content - line < indent || !endOf(DASH, text, content)) break;
    if (line - offsets.at(-1)! >= PIECE_LENGTH) offsets.push(line);
  }
  return { offsets: [...offsets, line], indent };
}

function depthChange(char: string): number {
  return char === "[" || char === "{" ? 1 : char === "]" || char === "}" ? -1 : 0;
}

function endOfToken(text: string, offset: number): number {
  const char = text[offset];
  return char === "," || depthChange(char) ? offset + 1 : endOf(FLOW_TEXT, text, offset);
}

function* findFlowItems(text: string, root: number): Steps<number | undefined> {
  for (let at = root, depth = 0, next; at < text.length; at = next) {
    depth += depthChange(text[at]);
    const end = depth === 1 && endOf(FLOW_ITEMS_KEY, text, at);
    if (end) return yield* skipGap(text, end);
    if (crossesStep(at, next = endOfToken(text, at))) yield;
  }
}

function* cutFlow(text: string, start: number): Steps<ListCuts> {
  const offsets = [start];
  for (let at = start, depth = 0, next; at < text.length; at = next) {
    depth += depthChange(text[at]);
    if (depth < 0) return { offsets: [...offsets, at] };
    if (!depth && text[at] === "," && at - offsets.at(-1)! >= PIECE_LENGTH) offsets.push(at);
    if (crossesStep(at, next = endOfToken(text, at))) yield;
  }
  return { offsets: [...offsets, text.length] };
}
