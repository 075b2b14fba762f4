/** Reloads the configuration file when it changes. */
import { sameJson } from "../../rules/model/mod.ts";
import { attempt, sleep } from "../async/mod.ts";
import { fileVersion, watchFiles } from "../files/watch.ts";
import { describeError, log } from "../log/mod.ts";
import type { LoadedSettings } from "./load.ts";

/**
 * How long the file must be unchanged before it is read. A writer truncates it first, and half a
 * file can be valid.
 */
const QUIET_MS = 200;
/**
 * The poll for file systems that send no events. It is slow, because the file rarely changes and
 * each poll wakes an idle agent.
 */
const RECHECK_MS = 120_000;

export interface ConfigWatch {
  /** Reads the file at once, as for SIGHUP, and logs the outcome even if nothing changed. */
  reloadNow(): Promise<void>;
}

/**
 * `onChange` may throw to refuse the new settings. This function logs the outcome and the notes.
 */
export function watchConfig(
  loaded: LoadedSettings,
  onChange: (next: LoadedSettings) => void | Promise<void>,
  signal: AbortSignal,
): ConfigWatch {
  let current = loaded;
  let lastRefusal: string | undefined;
  let last = Promise.resolve();
  const queueReload = (isRequested: boolean): Promise<void> =>
    last = last.then(() => reload(isRequested));

  async function reload(isRequested: boolean): Promise<void> {
    if (signal.aborted) return;
    try {
      const next = current.reload();
      const changed = !sameJson(next.settings, current.settings);
      if (changed) await onChange(next);
      if (changed) log.info("The configuration changed", { file: next.settings.configFile });
      else if (isRequested || lastRefusal) {
        log.info("The configuration is the same as the one in use");
      }
      const logged = new Set(current.notes.map((note) => note.message));
      for (const { level, message } of next.notes) if (!logged.has(message)) log[level](message);
      current = next;
      lastRefusal = undefined;
    } catch (error) {
      const refusal = describeError(error);
      if (isRequested || refusal !== lastRefusal) {
        log.error(`The new configuration is refused, and the old one stays. ${refusal}`);
      }
      lastRefusal = refusal;
    }
  }

  const { configFile } = loaded.settings;
  if (configFile) whenRewritten(configFile, () => queueReload(false), signal);
  return { reloadNow: () => queueReload(true) };
}

async function whenRewritten(path: string, act: () => void, signal: AbortSignal): Promise<void> {
  // A pipe, as in `--config <(...)`, can be read only once.
  if (attempt(() => Deno.statSync(path).isFile) === false) return;
  const version = (): string => attempt(() => fileVersion(Deno.statSync(path))) ?? "missing";
  let seen: string | undefined;
  const isUnchanged = (): boolean => version() === seen;
  const watched = { root: path, files: () => [path], dueInMs: () => RECHECK_MS, isUnchanged };
  for await (const _ of watchFiles(watched, signal)) {
    if (isUnchanged()) continue;
    do {
      seen = version();
      await sleep(QUIET_MS, signal);
    } while (!isUnchanged());
    act();
  }
}
