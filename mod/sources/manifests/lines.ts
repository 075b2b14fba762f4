/**
 * Finds the line of a field, for an error message. It parses the document again, so that valid
 * documents need not keep their positions.
 */
import { type Event, EVENT_ID, getScalarValue, parseEvents } from "js-yaml";
import { attempt } from "../../async/mod.ts";
import { countLines } from "../../files/yaml/fault.ts";

export interface DocumentText {
  readonly text: string;
  readonly firstLine: number;
  /** The file has `lines` more lines after `line`, which were cut out of this text. */
  readonly gap?: { readonly line: number; readonly lines: number };
}

export type FieldPath = readonly PropertyKey[];

const parsed = new WeakMap<DocumentText, Event[]>();

/** Returns the line of the field or, if the field is missing, of its nearest parent. */
export function lineOf(document: DocumentText, path: FieldPath): number {
  const events = eventsOf(document);
  let node = 1;
  let offset = offsetOf(events[node]);
  for (const step of path) {
    const child = findChild(document.text, events, node, step);
    if (!child) break;
    node = child.value;
    offset = Math.max(offset, offsetOf(events[child.start]));
  }
  return lineInFile(document, countLines(document.text.slice(0, offset)));
}

/** Converts a line of the document's text, counted from 0, to a line of the file. */
export function lineInFile({ firstLine, gap }: DocumentText, line: number): number {
  return firstLine + line + (gap && firstLine + line > gap.line ? gap.lines : 0);
}

function eventsOf(document: DocumentText): Event[] {
  // JSON that is not valid YAML gives no events, so its errors name the document's first line.
  const events = parsed.get(document) ?? attempt(() => parseEvents(document.text, {})) ?? [];
  parsed.set(document, events);
  return events;
}

function findChild(
  text: string,
  events: Event[],
  parent: number,
  step: PropertyKey,
): { start: number; value: number } | undefined {
  if (!isCollection(events[parent])) return;
  const isMapping = events[parent].type === EVENT_ID.MAPPING;
  let last: { start: number; value: number } | undefined;
  for (let start = parent + 1, index = 0; events[start].type !== EVENT_ID.POP; index++) {
    const first = events[start];
    const value = isMapping ? skipNode(events, start) : start;
    const name = isMapping && first.type === EVENT_ID.SCALAR ? getScalarValue(text, first) : index;
    if (name === step) last = { start, value };
    if (last && !isMapping) break;
    start = skipNode(events, value);
  }
  return last;
}

function skipNode(events: Event[], node: number): number {
  let open = 0;
  do {
    if (isCollection(events[node])) open++;
    else if (events[node].type === EVENT_ID.POP) open--;
    node++;
  } while (open > 0);
  return node;
}

function isCollection(event: Event | undefined): boolean {
  return event?.type === EVENT_ID.MAPPING || event?.type === EVENT_ID.SEQUENCE;
}

function offsetOf(event: Event | undefined): number {
  if (!event) return 0;
  if ("start" in event) return event.start;
  if ("valueStart" in event) return Math.max(0, event.valueStart);
  return "anchorStart" in event ? event.anchorStart : 0;
}
