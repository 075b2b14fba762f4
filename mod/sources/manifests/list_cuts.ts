/** Finds where a long list can be cut between two items. All the parsing is left to the parsers. */
import type { Steps } from "../../async/pacer.ts";

/** Some five milliseconds of parsing. */
export const PIECE_LENGTH = 16 * 1024;

export interface ListCuts {
  /** Offsets: of the first piece, and of the end of each. A piece in brackets ends at a comma. */
  readonly offsets: readonly number[];
  /** Of its dashes. Absent for a list in brackets. */
  readonly indent?: number;
}

const GAP = /\s*(?:#[^\n]*|(?<![^\n])(?:%[^\n]*|---(?!\S)))?/y;
const ITEMS_KEY = /(["']?)items\1[ \t]*:(?!\S)/y;
const DASH = /-(?!\S)/y;
const INDENT = / */y;
const BLANK = /[ \t]*(?:[#\n]|$)/y;
/** Inside brackets: a bracket, comma or colon, or else text in which those mean nothing. */
const FLOW_TOKEN = new RegExp(
  [
    /[[\]{},]|:(?:(?=[\s[\]{},])|(?<=["'\]}]\s*:))/,
    /"[^"\\]*(?:\\[^][^"\\]*){0,250000}"?/,
    /'[^']*'?/,
    /#[^\n]*/,
    /[&!*][^\s[\]{},]*/,
    /\S[^[\]{},:#]*(?:(?:(?<=\S)#|:(?![\s[\]{},]))[^[\]{},:#]*){0,250000}/,
  ].map(({ source }) => source).join("|"),
  "g",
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

function* skipGap(text: string, offset: number): Steps<number> {
  for (let end; (end = endOf(GAP, text, offset)) > offset; offset = end) yield;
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
  for (let line = first; line < text.length; line = nextLine(text, line)) {
    const content = endOf(INDENT, text, line);
    const end = content - line === root - first && endOf(ITEMS_KEY, text, content);
    if (end) return yield* skipGap(text, end);
    yield;
  }
}

/** All that belongs to an item is indented further than its dash, even inside a string. */
function* cutBlock(text: string, dash: number): Steps<ListCuts | undefined> {
  let line = startOfLine(text, dash);
  if (endOf(INDENT, text, line) !== dash) return;
  const [offsets, indent] = [[line], dash - line];
  for (; line < text.length; line = nextLine(text, line)) {
    yield;
    const content = endOf(INDENT, text, line);
    if (content - line > indent || endOf(BLANK, text, content)) continue;
    if (content - line < indent || !endOf(DASH, text, content)) break;
    if (line - offsets.at(-1)! >= PIECE_LENGTH) offsets.push(line);
  }
  return { offsets: [...offsets, line], indent };
}

function flowTokens(text: string, offset: number): Iterable<RegExpExecArray> {
  FLOW_TOKEN.lastIndex = offset;
  return text.matchAll(FLOW_TOKEN);
}

function depthChange(token: string): number {
  return token === "[" || token === "{" ? 1 : token === "]" || token === "}" ? -1 : 0;
}

function* findFlowItems(text: string, root: number): Steps<number | undefined> {
  let depth = 0, previous = "";
  for (const { 0: token, index } of flowTokens(text, root)) {
    depth += depthChange(token);
    if (depth === 1 && token === ":" && /^(["']?)items\1\s*$/.test(previous)) {
      return yield* skipGap(text, index + 1);
    }
    previous = token;
    yield;
  }
}

function* cutFlow(text: string, start: number): Steps<ListCuts> {
  const offsets = [start];
  let depth = 0;
  for (const { 0: token, index } of flowTokens(text, start)) {
    depth += depthChange(token);
    if (depth < 0) return { offsets: [...offsets, index] };
    if (!depth && token === "," && index - offsets.at(-1)! >= PIECE_LENGTH) offsets.push(index);
    yield;
  }
  return { offsets: [...offsets, text.length] };
}
