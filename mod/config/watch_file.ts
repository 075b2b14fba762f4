/** Tells when a path may have new content: written in place, renamed over, or behind a new link. */
import { log } from "../log/log.ts";
import { describeError } from "../log/operator_error.ts";

/** A writer truncates first, and half a file can be valid, so wait for it to go quiet. */
const QUIET_MS = 200;
/** Catches what inotify cannot: a network file system, a mount, or no watches left. */
const RECHECK_MS = 10_000;

/** Calls back once soon after the start too, for a change since the caller last read the file. */
export function watchFile(path: string, onChange: () => void, signal: AbortSignal): void {
  // A pipe, as in `--config <(...)`, can be read only once.
  if (signal.aborted || orUndefined(() => Deno.statSync(path))?.isFile === false) return;
  let watcher: Deno.FsWatcher | undefined;
  let quiet: ReturnType<typeof setTimeout> | undefined;
  let seen: string | undefined;
  let warned = false;

  function check(): void {
    const now = fingerprint(path);
    if (now === seen) return;
    seen = now;
    clearTimeout(quiet);
    quiet = setTimeout(settle, QUIET_MS);
  }

  function settle(): void {
    // The path may lead through other folders now.
    void listen();
    if (fingerprint(path) === seen) onChange();
    else check();
  }

  async function listen(): Promise<void> {
    stopListening();
    try {
      watcher = Deno.watchFs(placesToWatch(path), { recursive: false });
      for await (const { kind } of watcher) if (kind !== "access" && !signal.aborted) check();
    } catch (error) {
      if (warned || signal.aborted) return;
      warned = true;
      log.warn(`Cannot watch ${path}, so it is checked every ${RECHECK_MS / 1000} s`, {
        cause: describeError(error),
      });
    }
  }

  function stopListening(): void {
    orUndefined(() => watcher?.close());
    watcher = undefined;
  }

  const recheck = setInterval(check, RECHECK_MS);
  signal.addEventListener("abort", () => {
    clearInterval(recheck);
    clearTimeout(quiet);
    stopListening();
  }, { once: true });
  check();
}

/** The folder sees renames and link swaps; a file that is a mount of its own tells only itself. */
function placesToWatch(path: string): string[] {
  // Deno shares watches by name: closing one under another name would end the manifests' too.
  const real = (each: string): string[] => orUndefined(() => [Deno.realPathSync(each)]) ?? [];
  const target = real(path);
  return [...new Set([...real(folderOf(path)), ...target.map(folderOf), ...target])];
}

function folderOf(path: string): string {
  return path.includes("/") ? path.slice(0, path.lastIndexOf("/")) || "/" : ".";
}

function fingerprint(path: string): string {
  const info = orUndefined(() => Deno.statSync(path));
  return JSON.stringify([info?.dev, info?.ino, info?.size, info?.mtime, info?.ctime]);
}

function orUndefined<T>(attempt: () => T): T | undefined {
  try {
    return attempt();
  } catch {
    return undefined;
  }
}
