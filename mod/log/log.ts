/** The program's log: one line a record on standard error, as text or JSON. */
import { configureSync, getLogger, type LogLevel, type LogRecord } from "@logtape/logtape";
import { Backlog } from "./backlog.ts";
import { escapeControls } from "./escape.ts";
import { remember } from "./recent.ts";

export interface LogSettings {
  readonly format: "text" | "json";
  /** klog's `-v`: 3 adds each commit, and 5 the transactions themselves. */
  readonly verbosity: number;
}

export type LogFields = Record<string, unknown>;

type Entry = Pick<LogRecord, "timestamp" | "level" | "message" | "properties">;

const logger = getLogger("edgeproxy");
const encoder = new TextEncoder();
let formatRecord = asText;
let backlog: Backlog | undefined;

export function configureLog({ format, verbosity }: LogSettings): void {
  formatRecord = format === "json" ? asJson : asText;
  const lowestLevel = verbosity >= 5 ? "trace" : verbosity >= 3 ? "debug" : "info";
  configureSync({
    reset: true,
    sinks: { stderr: (record: LogRecord): void => writeErrorLine(formatRecord(record)), remember },
    loggers: [
      { category: "edgeproxy", sinks: ["stderr", "remember"], lowestLevel },
      { category: ["logtape", "meta"], sinks: ["stderr"], lowestLevel: "warning" },
    ],
  });
}

function atLevel(level: LogLevel): (message: string, fields?: LogFields) => void {
  // Emitted whole, so that braces in a name are never read as a placeholder.
  return (message, properties = {}) =>
    logger.emit({
      level,
      message: [message],
      rawMessage: message,
      properties,
      timestamp: Date.now(),
    });
}

export const log = {
  trace: atLevel("trace"),
  debug: atLevel("debug"),
  info: atLevel("info"),
  warn: atLevel("warning"),
  error: atLevel("error"),
} as const;

/** For a program that has more to do than to be read. It must call `flushLog` before it exits. */
export function neverWaitForLog(): void {
  backlog ??= new Backlog(Deno.stderr, (lines) =>
    formatRecord({
      timestamp: Date.now(),
      level: "warning",
      message: ["The log could not take more, so lines were dropped here"],
      properties: { dropped: lines },
    }));
}

export async function flushLog(): Promise<void> {
  await backlog?.flush();
}

export function droppedLogLines(): number {
  return backlog?.dropped ?? 0;
}

/** The one way to standard error. */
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

function asJson({ timestamp, level, message, properties }: Entry): string {
  return JSON.stringify({ ts: timestamp, level, msg: message.join(""), ...properties });
}

function asText({ timestamp, level, message, properties }: Entry): string {
  const fields = Object.entries(properties)
    .filter(([, value]) => value !== undefined)
    .map(([name, value]) => ` ${name}=${JSON.stringify(value)}`);
  const line = `${level.toUpperCase().padEnd(7)} ${message.join("")}${fields.join("")}`;
  return `${new Date(timestamp).toISOString()} ${line}`;
}
