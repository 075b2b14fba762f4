/** The program's log: one line a record on standard error, as text or JSON. */
import { configureSync, getLogger, type LogLevel, type LogRecord } from "@logtape/logtape";
import { remember } from "./recent.ts";

export interface LogSettings {
  readonly format: "text" | "json";
  /** klog's `-v`: 3 adds each commit, and 5 the transactions themselves. */
  readonly verbosity: number;
}

export type LogFields = Record<string, unknown>;

const logger = getLogger("edgeproxy");
const encoder = new TextEncoder();

export function configureLog({ format, verbosity }: LogSettings): void {
  const formatRecord = format === "json" ? asJson : asText;
  const lowestLevel = verbosity >= 5 ? "trace" : verbosity >= 3 ? "debug" : "info";
  configureSync({
    reset: true,
    sinks: { stderr: (record: LogRecord): void => writeLine(formatRecord(record)), remember },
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

function asJson({ timestamp, level, message, properties }: LogRecord): string {
  return JSON.stringify({ ts: timestamp, level, msg: message.join(""), ...properties });
}

function asText({ timestamp, level, message, properties }: LogRecord): string {
  const fields = Object.entries(properties)
    .filter(([, value]) => value !== undefined)
    .map(([name, value]) => ` ${name}=${JSON.stringify(value)}`);
  const line = `${level.toUpperCase().padEnd(7)} ${message.join("")}${fields.join("")}`;
  return `${new Date(timestamp).toISOString()} ${escapeControls(line)}`;
}

/** Text from the cluster must not start a line of its own, or drive a terminal. */
export function escapeControls(text: string): string {
  return text.replace(
    /[\p{Cc}\u2028\u2029]/gu,
    (control) => `\\u${control.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

function writeLine(line: string): void {
  let bytes = encoder.encode(`${line}\n`);
  try {
    while (bytes.length) bytes = bytes.subarray(Deno.stderr.writeSync(bytes));
  } catch {
    // A closed or full log must not stop the proxy.
  }
}
