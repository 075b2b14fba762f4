/** Finds where a long list can be cut between two items. All the parsing is left to the parsers. */
import type { Steps } from "../../async/pacer.ts";

/** Small enough that what the parser makes of it dies young, and never swells the old heap. */
export const PIECE_LENGTH = 2 * 1024;

export interface ListCuts {
  /** Offsets: of the first piece, and of the end of each. A piece in brackets ends at a comma. */
  readonly offsets: readonly number[];
  /** Of its dashes. Absent for a list in brackets. */
  readonly indent?: number;
}

const GAP = /\s*(?:#[^\n]*|(?<![^\n])(?:%[^\n]*|---(?!\S)))?/y;
const ITEMS_KEY = /(["']?)items\1[ \t]*:(?!\S)/y;
const FLOW_ITEMS_KEY = /(["']?)items\1\s*:/y;
const DASH = /-(?!\S)/y;
const INDENT = / */y;
const BLANK = /[ \t]*(?:[#\n]|$)/y;
/** Inside brackets: space, a colon, or text in which brackets and commas mean nothing. */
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

/** The document itself, if it is a list, or else its `items`. */
export function* findListCuts(text: string): Steps<ListCuts | undefined> {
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

/** Where a match at `offset` ends, or 0 if there is none. */
function endOf(pattern: RegExp, text: string, offset: number): number {
  pattern.lastIndex = offset;
  return pattern.test(text) ? pattern.lastIndex : 0;
}

/** A pause for each line or token would cost more than the scanning does. */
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

/** All that belongs to an item is indented further than its dash, even inside a string. */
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
