/** A manifest's text as documents. Each is parsed alone, so that a broken one spares the rest. */
import { CORE_SCHEMA, load, mergeTag, YAMLException } from "js-yaml";
import { attempt } from "../../async/mod.ts";

export const MAX_DEPTH = 100;
export const MAX_ALIASES = 10_000;
/** How many values aliases may add to a file. A few nested ones can stand for billions. */
export const MAX_EXPANSION = 1_000_000;

const YAML_OPTIONS = {
  schema: CORE_SCHEMA.withTags(mergeTag),
  // Of a repeated key the last counts, as with kubectl. Helm charts emit them.
  json: true,
  maxDepth: MAX_DEPTH,
  maxAliases: MAX_ALIASES,
  maxTotalMergeKeys: MAX_EXPANSION,
};

export interface DocumentText {
  readonly text: string;
  readonly firstLine: number;
}

export interface Unreadable {
  readonly line: number;
  readonly reason: string;
  readonly mend: string;
}

export type Document = DocumentText & { readonly value: unknown };

export function* parseDocuments(text: string): Generator<Document | Unreadable> {
  const budget = { values: text.length + MAX_EXPANSION };
  for (const document of splitDocuments(text)) {
    try {
      const value = parse(document.text);
      checkLimits(value, 0, budget);
      if (value !== null) yield { ...document, value };
    } catch (error) {
      yield unreadable(error, document);
      if (budget.values < 0) return;
    }
  }
}

/** Splits at `---`, and between JSON objects that follow one another, as `jq` writes them. */
function* splitDocuments(text: string): Generator<DocumentText> {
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
    line++;
  }
  if (lastContent) yield { text: text.slice(start), firstLine };
}

function parse(text: string): unknown {
  // What fails is YAML's flow style, or broken JSON, for which the YAML parser names the line.
  const json = /^\s*[{[]/.test(text) ? attempt(() => JSON.parse(text)) : undefined;
  return json ?? load(text, YAML_OPTIONS);
}

function checkLimits(value: unknown, depth: number, budget: { values: number }): void {
  if (--budget.values < 0) throw new RangeError(`aliases expand to over ${MAX_EXPANSION} values`);
  if (typeof value !== "object" || value === null) return;
  if (depth >= MAX_DEPTH) throw new RangeError(`nesting is deeper than ${MAX_DEPTH} levels`);
  for (const child of Object.values(value)) checkLimits(child, depth + 1, budget);
}

function unreadable(error: unknown, { firstLine }: DocumentText): Unreadable {
  const yaml = error instanceof YAMLException ? error : undefined;
  const reason = yaml?.reason ?? (error as Error).message;
  const overLimit = !yaml || /max[A-Z]/.test(reason);
  return {
    line: firstLine + (yaml?.mark?.line ?? 0),
    reason,
    mend: overLimit
      ? "Write it with fewer aliases and less nesting"
      : "Mend the YAML or JSON at that line, or just above it",
  };
}
