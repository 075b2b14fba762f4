/** The program's log: one line a record on standard error, as text or JSON. */
import { Backlog } from "./backlog.ts";
import { escapeControls } from "./escape.ts";
import { remember } from "./recent.ts";

export interface LogSettings {
  readonly format: "text" | "json";
  /** As klog's `-v`: 3 logs each commit, and 5 the transactions themselves. */
  readonly verbosity: number;
}

export type LogFields = Record<string, unknown>;

const LEVELS = ["trace", "debug", "info", "warning", "error"] as const;

interface Entry {
  readonly timestamp: number;
  readonly level: typeof LEVELS[number];
  readonly message: string;
  readonly fields: LogFields;
}

const encoder = new TextEncoder();
/** Nothing is logged until the format is known. */
let lowestLevel = Infinity;
let formatRecord = asText;
let backlog: Backlog | undefined;

export function configureLog({ format, verbosity }: LogSettings): void {
  formatRecord = format === "json" ? asJson : asText;
  lowestLevel = LEVELS.indexOf(verbosity >= 5 ? "trace" : verbosity >= 3 ? "debug" : "info");
}

function atLevel(level: Entry["level"]): (message: string, fields?: LogFields) => void {
  const rank = LEVELS.indexOf(level);
  return (message, fields = {}) => {
    if (rank < lowestLevel) return;
    const timestamp = Date.now();
    writeErrorLine(formatRecord({ timestamp, level, message, fields }));
    if (level === "warning" || level === "error") remember(level, message, fields, timestamp);
  };
}

export const log = {
  trace: atLevel("trace"),
  debug: atLevel("debug"),
  info: atLevel("info"),
  warn: atLevel("warning"),
  error: atLevel("error"),
} as const;

/** For a second bundle, whose copy of this module must write through the main bundle's. */
export function logThrough(main: typeof log): void {
  Object.assign(log, main);
}

/** Buffers the log from now on, for a daemon. The daemon must call `flushLog` before it exits. */
export function neverWaitForLog(): void {
  backlog ??= new Backlog(Deno.stderr, (lines) =>
    formatRecord({
      timestamp: Date.now(),
      level: "warning",
      message: "The log could not take more, so lines were dropped here",
      fields: { dropped: lines },
    }));
}

export async function flushLog(): Promise<void> {
  await backlog?.flush();
}

export function droppedLogLines(): number {
  return backlog?.dropped ?? 0;
}

/** All output to standard error goes through here, so that it is escaped and stays in order. */
export function writeErrorLine(text: string): void {
  const line = escapeControls(text);
  if (backlog) return backlog.add(line);
  let bytes = encoder.encode(`${line}\n`);
  try {
    while (bytes.length) bytes = bytes.subarray(Deno.stderr.writeSync(bytes));
  } catch {
    // A closed or full log must not stop the command.
  }
}

function asJson({ timestamp, level, message, fields }: Entry): string {
  return JSON.stringify({ ts: timestamp, level, msg: message, ...fields });
}

function asText({ timestamp, level, message, fields }: Entry): string {
  const pairs = Object.entries(fields)
    .filter(([, value]) => value !== undefined)
    .map(([name, value]) => ` ${name}=${JSON.stringify(value)}`);
  const line = `${level.toUpperCase().padEnd(7)} ${message}${pairs.join("")}`;
  return `${new Date(timestamp).toISOString()} ${line}`;
}
