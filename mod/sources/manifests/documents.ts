/** A manifest's text as documents. Each is parsed alone, so that a broken one spares the rest. */
import { CORE_SCHEMA, mergeTag } from "js-yaml";
import { attempt } from "../../async/mod.ts";
import type { Steps } from "../../async/pacer.ts";
import { Anchors } from "../../files/yaml/anchors.ts";
import { FEWER_ALIASES, tooDeep, YamlFault } from "../../files/yaml/fault.ts";
import { YamlReader } from "../../files/yaml/reader.ts";
import { checkSize, earlySyntaxFault } from "../../files/yaml/size.ts";
import { type DocumentText, lineInFile } from "./lines.ts";
import { type CutDocument, cutLongList, PLACEHOLDER } from "./long_list.ts";

export const MAX_DEPTH = 100;
export const MAX_ALIASES = 10_000;
const LINES_A_STEP = 1024;

const YAML_RULES = {
  schema: CORE_SCHEMA.withTags(mergeTag),
  // Of a repeated key the last counts, as with kubectl. Helm charts emit them.
  json: true,
  maxDepth: MAX_DEPTH,
  maxAliases: MAX_ALIASES,
};

export type Document = DocumentText & { readonly value: unknown };

export class Unreadable extends Error {
  readonly line: number;
  readonly fix: string;

  constructor({ message, line, fix }: YamlFault, document: DocumentText) {
    super(message);
    this.line = lineInFile(document, line);
    this.fix = fix ?? "Fix the YAML or JSON at that line, or just above it";
  }
}

/** The one item of a list whose real items are still text. */
export class LongList {
  /** The value of each piece is a list. Throws an Unreadable. */
  constructor(readonly pieces: Iterable<Document>) {}
}

/** For one file. */
export class DocumentParser {
  readonly #yaml = new YamlReader(YAML_RULES);

  /** No later alias of the file could be followed. */
  get isSpent(): boolean {
    return this.#yaml.expansion.isSpent;
  }

  /** Throws an Unreadable. */
  *parse(document: DocumentText): Steps<Document> {
    const cut = yield* cutLongList(document);
    return (cut && (yield* this.#parseFrame(cut))) ?? this.#parse(document);
  }

  *#parseFrame({ frame, offset, pieces }: CutDocument): Steps<Document | undefined> {
    const anchors = new Anchors();
    let parsed: Document;
    try {
      parsed = this.#parse(frame, anchors, offset);
    } catch (error) {
      if (!(error instanceof Unreadable)) throw error;
      throw (yield* faultAmong(pieces)) ?? error;
    }
    const list = (parsed.value as { items?: unknown })?.items ?? parsed.value;
    // Otherwise the key is repeated, and a later one counts.
    if (!Array.isArray(list) || list[0] !== PLACEHOLDER) return;
    list[0] = new LongList(pieces.values().map((piece) => this.#parse(piece, anchors)));
    return parsed;
  }

  #parse(document: DocumentText, anchors?: Anchors, keepBefore?: number): Document {
    const { text, firstLine, gap } = document;
    try {
      const value = parseJson(text) ?? this.#yaml.one(text, anchors, keepBefore);
      return { text, firstLine, gap, value };
    } catch (error) {
      throw error instanceof YamlFault ? new Unreadable(error, document) : error;
    }
  }
}

/** A broken item hides where its list ends, and then the frame's own fault would mislead. */
function* faultAmong(pieces: readonly DocumentText[]): Steps<Unreadable | undefined> {
  for (const piece of pieces) {
    const fault = attempt(() => parseJson(piece.text)) ? undefined : earlySyntaxFault(piece.text);
    if (fault) return new Unreadable(fault, piece);
    yield;
  }
}

/** Splits at `---`, and between JSON objects that follow one another, as `jq` writes them. Yields nothing to pause. */
export function* splitDocuments(text: string): Generator<DocumentText | undefined> {
  let start = 0, firstLine = 1, line = 1;
  let lastContent = "";
  for (const { 0: whole, index } of text.matchAll(/[^\n]*\n?/g)) {
    const begins = /^(?:---(?:\s|$)|%)/.test(whole) ||
      whole.startsWith("{") && lastContent.endsWith("}");
    if (begins && lastContent) {
      yield { text: text.slice(start, index), firstLine };
      [start, firstLine, lastContent] = [index, line, ""];
    }
    if (!/^(?:%|\s*(?:#|$))/.test(whole)) lastContent = whole.trimEnd();
    if (line++ % LINES_A_STEP === 0) yield;
  }
  if (lastContent) yield { text: text.slice(start), firstLine };
}

/** What fails is YAML's flow style, or broken JSON, for which the YAML parser names the line. */
function parseJson(text: string): unknown {
  if (!/^\s*[{[]/.test(text)) return;
  checkSize(text);
  const value = attempt(() => JSON.parse(text));
  checkDepth(value, 0);
  return value;
}

function checkDepth(value: unknown, depth: number): void {
  if (typeof value !== "object" || value === null) return;
  if (depth >= MAX_DEPTH) throw new YamlFault(tooDeep(MAX_DEPTH), 0, FEWER_ALIASES);
  for (const child of Object.values(value)) checkDepth(child, depth + 1);
}
