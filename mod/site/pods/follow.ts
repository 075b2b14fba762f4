/** Watches the CNI cache, or the copy of it, for changes to this node's sandboxes. */
import { sameJson } from "../../../rules/model/mod.ts";
import type { Sandbox } from "../../../rules/site/mod.ts";
import { watchFiles } from "../../files/watch.ts";
import { describeError, log, OperatorError } from "../../log/mod.ts";
import type { PodAddressSettings } from "../settings.ts";
import { CniCache } from "./cni_cache.ts";
import { readCopy } from "./copy.ts";

/** A file that cannot be read cannot be watched either, so it is polled. */
const RETRY_MS = 1000;
/** This poll covers a lost inotify event. It is rare, because each one wakes an idle agent. */
const RECHECK_MS = 600_000;

/** Calls `onChange` once before it first yields, and then for each change until `signal` aborts. */
export async function followSandboxes(
  { directory, copy }: PodAddressSettings,
  onChange: (reading: readonly Sandbox[] | OperatorError) => void,
  signal: AbortSignal,
  earlier?: readonly string[],
): Promise<void> {
  const cache = new CniCache(directory, earlier);
  let last: readonly Sandbox[] | string | undefined;
  const check = (): void => {
    let reading: readonly Sandbox[] | OperatorError;
    try {
      reading = copy ? readCopy(copy, directory) : cache.read();
    } catch (error) {
      if (!(error instanceof OperatorError)) throw error;
      reading = error;
    }
    const now = reading instanceof OperatorError ? describeError(reading) : reading;
    if (sameJson(now, last)) return;
    if (typeof now === "string") log.warn(now);
    else if (typeof last === "string") log.info("The CNI cache can be read again");
    last = now;
    onChange(reading);
  };
  check();
  const watched = {
    root: copy ?? directory,
    files: (): string[] => [],
    dueInMs: (): number => typeof last === "string" ? RETRY_MS : RECHECK_MS,
  };
  for await (const _ of watchFiles(watched, signal)) check();
}
