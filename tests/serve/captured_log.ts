import { configureSync } from "@logtape/logtape";

/** Collects the program's log, from now on, in the returned array. */
export function captureLog() {
  const lines = [];
  configureSync({
    reset: true,
    sinks: { lines: ({ message }) => lines.push(message.join("")) },
    loggers: [
      { category: "edgeproxy", sinks: ["lines"], lowestLevel: "info" },
      { category: ["logtape", "meta"], lowestLevel: "warning" },
    ],
  });
  return lines;
}
