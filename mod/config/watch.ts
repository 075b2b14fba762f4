/** Follows the configuration file while the agent runs. */
import { log } from "../log/log.ts";
import { describeError } from "../log/operator_error.ts";
import type { LoadedSettings } from "./load.ts";
import { watchFile } from "./watch_file.ts";

export interface ConfigWatch {
  /** Reads the file at once, as for SIGHUP, and logs the outcome even if nothing changed. */
  reloadNow(): Promise<void>;
}

/** `onChange` may throw to refuse the new settings; it need not log them or their notes. */
export function watchConfig(
  loaded: LoadedSettings,
  onChange: (next: LoadedSettings) => void | Promise<void>,
  signal: AbortSignal,
): ConfigWatch {
  let current = loaded;
  let lastRefusal: string | undefined;
  let last = Promise.resolve();
  const reloadInTurn = (asked: boolean): Promise<void> => last = last.then(() => reload(asked));

  async function reload(asked: boolean): Promise<void> {
    if (signal.aborted) return;
    try {
      const next = current.reload();
      const changed = JSON.stringify(next.settings) !== JSON.stringify(current.settings);
      if (changed) await onChange(next);
      if (changed) log.info("The configuration changed", { file: next.settings.configFile });
      else if (asked || lastRefusal) log.info("The configuration is the same as the one in use");
      const told = new Set(current.notes.map((note) => note.message));
      for (const { level, message } of next.notes) if (!told.has(message)) log[level](message);
      current = next;
      lastRefusal = undefined;
    } catch (error) {
      const refusal = describeError(error);
      if (asked || refusal !== lastRefusal) {
        log.error(`The new configuration is refused, and the old one stays. ${refusal}`);
      }
      lastRefusal = refusal;
    }
  }

  const { configFile } = loaded.settings;
  if (configFile) watchFile(configFile, () => reloadInTurn(false), signal);
  return { reloadNow: () => reloadInTurn(true) };
}
