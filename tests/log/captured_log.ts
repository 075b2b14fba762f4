import { log, logThrough } from "../../mod/log/log.ts";

/** Collects the program's log, from now on, in the returned array. */
export function captureLog() {
  const lines = [];
  const collect = (message) => void lines.push(message);
  logThrough({ ...log, info: collect, warn: collect, error: collect });
  return lines;
}
