/** Tells when files may have new content: written in place, renamed over, or behind a new link. */

import { distinct } from "../../rules/model/mod.ts";
import { attempt, sleep } from "../async/mod.ts";
import { Pacer, type Steps } from "../async/pacer.ts";
import { describeError, log } from "../log/mod.ts";

/** From an event to the reading, so that a truncation and its write are seen as one. */
const SETTLE_MS = 40;
/** Catches what inotify cannot: a network file system, a mount, or no watches left. */
const RECHECK_MS = 10_000;

export interface Watched {
  /** A file or a folder. */
  readonly root: string;
  /** Those in use now, which may be links to other folders. */
  files(): readonly string[];
  /** Whether a file of this name could join them. */
  mayJoin?(name: string): boolean;
  /** How soon to look again, where that is not as usual. */
  dueInMs?(): number | undefined;
  /** A quick check that spares an idle agent a look that no event has called for. */
  isUnchanged?(): boolean;
}

/** Yields whenever a look is due, and soon after the start for what changed before it. */
export async function* watchFiles(watched: Watched, signal: AbortSignal): AsyncGenerator<void> {
  let watcher: Deno.FsWatcher | undefined;
  let watching: string | undefined;
  let listening: Promise<void> | undefined;
  let hasWarned = false;
  let stirred = new AbortController();
  const wake = (): void => stirred.abort();

  async function listen(paths: string[], names: ReadonlySet<string>): Promise<void> {
    // A ConfigMap changes by the swap of a link named "..data".
    const matters = (name: string): boolean =>
      names.has(name) || name.startsWith("..") || (watched.mayJoin?.(name) ?? true);
    try {
      watcher = Deno.watchFs(paths.filter(isReadable), { recursive: false });
      for await (const { kind, paths, flag } of watcher) {
        if (flag || kind !== "access" && paths.map(nameOf).some(matters)) wake();
      }
    } catch (error) {
      if (hasWarned) return;
      hasWarned = true;
      log.warn(`Cannot watch ${watched.root}, so changes take seconds. Check fs.inotify's limits`, {
        error: describeError(error),
      });
    }
  }

  async function rest(): Promise<void> {
    do {
      const dueInMs = watched.dueInMs?.() ?? RECHECK_MS;
      await sleep(hasWarned ? Math.min(dueInMs, RECHECK_MS) : dueInMs, stirred.signal);
    } while (!hasWarned && !stirred.signal.aborted && watched.isUnchanged?.());
  }

  signal.addEventListener("abort", wake);
  try {
    while (!signal.aborted) {
      const { root } = watched;
      const files = await new Pacer().run(realPaths(watched.files()));
      // A plain file hears of its own end, and its folder may have a busy log in it. Otherwise
      // the parent sees the root come, or a link swapped.
      const isPlain = attempt(() => Deno.lstatSync(root).isFile) && isReadable(root);
      const folders = isPlain ? [] : [nearestParentOf(root), ...distinct(files.map(parentOf))];
      const paths = distinct([root, ...folders].flatMap(realPath));
      const wanted = paths.map((path) => `${path}:${inodeOf(path)}`).join();
      // A new watch may have missed an event, so it is followed by a look at once.
      if (wanted !== watching) {
        // Deno would share the old watch of the same name, which is on another inode.
        attempt(() => watcher?.close());
        await listening;
        listening = listen(paths, new Set([root, ...paths, ...files].map(nameOf)));
      } else await rest();
      watching = wanted;
      await sleep(SETTLE_MS, signal);
      stirred = new AbortController();
      if (!signal.aborted) yield;
    }
  } finally {
    attempt(() => watcher?.close());
  }
}

/** Equal for a file that has not been written or replaced, within the grain of its times. */
export function fileVersion({ dev, ino, size, mtime, ctime }: Deno.FileInfo): string {
  return [dev, ino, size, Number(mtime), Number(ctime)].join();
}

/** Deno shares watches by name: closing one under another name would end both. */
function realPath(path: string): string[] {
  return attempt(() => [Deno.realPathSync(path)]) ?? [];
}

function* realPaths(paths: readonly string[]): Steps<string[]> {
  const real: string[] = [];
  for (const path of paths) {
    real.push(...realPath(path));
    yield;
  }
  return real;
}

/** A watch stays with its inode. A folder that is made again often gets the same number. */
function inodeOf(path: string): string {
  const info = attempt(() => Deno.statSync(path));
  return `${info?.ino}:${Number(info?.birthtime)}`;
}

function isReadable(path: string): boolean {
  return attempt(() => !Deno.statSync(path).isFifo && (Deno.openSync(path).close(), true)) ?? false;
}

function nameOf(path: string): string {
  return path.replace(/\/+$/, "").split("/").at(-1)!;
}

/** The parent may be yet to come too, as /var/lib/cni is on a new node. */
function nearestParentOf(path: string): string {
  const parent = parentOf(path);
  return parent === path || realPath(parent).length ? parent : nearestParentOf(parent);
}

function parentOf(path: string): string {
  return path.replace(/[^/]+\/*$/, "") || ".";
}
