/**
 * Splits a manifest into documents, and parses each one alone, so that a broken document does not
 * affect the others.
 */
import { CORE_SCHEMA, mergeTag } from "js-yaml";
import { attempt } from "../../async/mod.ts";
import type { Steps } from "../../async/pacer.ts";
import { Anchors } from "../../files/yaml/anchors.ts";
import { FEWER_ALIASES, tooDeep, YamlFault } from "../../files/yaml/fault.ts";
import { YamlReader } from "../../files/yaml/reader.ts";
import { checkSize, earlySyntaxFault } from "../../files/yaml/size.ts";
import { type DocumentText, lineInFile } from "./lines.ts";
import { type CutDocument, cutLongList, PLACEHOLDER } from "./long_list.ts";

const MAX_DEPTH = 100;
const MAX_ALIASES = 10_000;
const LINES_PER_STEP = 1024;

const YAML_RULES = {
  schema: CORE_SCHEMA.withTags(mergeTag),
  // The last value of a repeated key is used, as with kubectl. Helm charts often repeat keys.
  json: true,
  maxDepth: MAX_DEPTH,
  maxAliases: MAX_ALIASES,
};

export type Document = DocumentText & { readonly value: unknown };

export class UnreadableDocument extends Error {
  readonly line: number;
  readonly fix: string;

  constructor({ message, line, fix }: YamlFault, document: DocumentText) {
    super(message);
    this.line = lineInFile(document, line);
    this.fix = fix ?? "Fix the YAML or JSON at that line, or just above it";
  }
}

/** Takes the place of the items of a long list, which have not been parsed yet. */
export class LongList {
  /** Iterating parses each piece as a list, and may throw an UnreadableDocument. */
  constructor(readonly pieces: Iterable<Document>) {}
}

/** Parses the documents of one file. */
export class DocumentParser {
  readonly #yaml = new YamlReader(YAML_RULES);

  /** True once the file's aliases have exceeded a limit, so that any later alias would fail too. */
  get isExhausted(): boolean {
    return this.#yaml.expansion.isExhausted;
  }

  /** Throws an UnreadableDocument. */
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
      if (!(error instanceof UnreadableDocument)) throw error;
      throw (yield* firstSyntaxFault(pieces)) ?? error;
    }
    const list = (parsed.value as { items?: unknown })?.items ?? parsed.value;
    // The placeholder is missing if `items` is repeated and a later one won. The caller then parses
    // the document whole.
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
      throw error instanceof YamlFault ? new UnreadableDocument(error, document) : error;
    }
  }
}

/**
 * A broken item hides where its list ends. The frame then fails to parse too, but its error would
 * point at the wrong line.
 */
function* firstSyntaxFault(pieces: readonly DocumentText[]): Steps<UnreadableDocument | undefined> {
  for (const piece of pieces) {
    const fault = attempt(() => parseJson(piece.text)) ? undefined : earlySyntaxFault(piece.text);
    if (fault) return new UnreadableDocument(fault, piece);
    yield;
  }
}

/**
 * Splits at `---`, and between consecutive JSON objects, as `jq` writes them. It yields undefined
 * wherever the caller may pause.
 */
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
    if (line++ % LINES_PER_STEP === 0) yield;
  }
  if (lastContent) yield { text: text.slice(start), firstLine };
}

/**
 * Returns undefined for text that is not valid JSON. The YAML parser then either reads it as flow
 * style, or reports the line of the error.
 */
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
