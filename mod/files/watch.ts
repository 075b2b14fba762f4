/**
 * Reports when files may have changed: written in place, replaced by a rename, or reached through a
 * symlink that was swapped.
 */

import { distinct } from "../../rules/model/mod.ts";
import { attempt, sleep } from "../async/mod.ts";
import { Pacer, type Steps } from "../async/pacer.ts";
import { describeError, log } from "../log/mod.ts";

/**
 * The delay from an event to the read, so that a truncation and the write after it are seen as one
 * change.
 */
const SETTLE_MS = 40;
/**
 * The poll that catches what inotify misses: a network file system, a new mount, or any change once
 * the watches have run out.
 */
const RECHECK_MS = 10_000;

export interface Watched {
  /** A file or a folder. */
  readonly root: string;
  /** The files that are in use now. They may be links to other folders. */
  files(): readonly string[];
  /** Whether a new file of this name would be used too. */
  mayJoin?(name: string): boolean;
  /** The time until the next poll, if it is not `RECHECK_MS`. */
  dueInMs?(): number | undefined;
  /** A cheap test that lets an idle agent skip a poll when no event has arrived. */
  isUnchanged?(): boolean;
}

/**
 * Yields whenever the files should be checked. It also yields soon after the start, to catch
 * changes that were made before the watch began.
 */
export async function* watchFiles(watched: Watched, signal: AbortSignal): AsyncGenerator<void> {
  let watcher: Deno.FsWatcher | undefined;
  let watching: string | undefined;
  let listening: Promise<void> | undefined;
  let hasWarned = false;
  let woken = new AbortController();
  const wake = (): void => woken.abort();

  async function listen(paths: string[], names: ReadonlySet<string>): Promise<void> {
    // The kubelet updates a ConfigMap volume by swapping a link named "..data".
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

  async function waitForEventOrPoll(): Promise<void> {
    do {
      const dueInMs = watched.dueInMs?.() ?? RECHECK_MS;
      await sleep(hasWarned ? Math.min(dueInMs, RECHECK_MS) : dueInMs, woken.signal);
    } while (!hasWarned && !woken.signal.aborted && watched.isUnchanged?.());
  }

  signal.addEventListener("abort", wake);
  try {
    while (!signal.aborted) {
      const { root } = watched;
      const files = await new Pacer().run(realPaths(watched.files()));
      // A watch on a regular file reports the file's own removal, so leave out its folder, which
      // may contain a busy log. In other cases watch the parent too, to see the root being created
      // or a link being swapped.
      const isPlain = attempt(() => Deno.lstatSync(root).isFile) && isReadable(root);
      const folders = isPlain ? [] : [nearestParentOf(root), ...distinct(files.map(parentOf))];
      const paths = distinct([root, ...folders].flatMap(realPath));
      const wanted = paths.map((path) => `${path}:${inodeOf(path)}`).join();
      // An event may have been missed before a new watch began, so the files are checked at once.
      if (wanted !== watching) {
        // Close the old watch first. Deno would otherwise reuse it for the same path, although it
        // is on another inode.
        attempt(() => watcher?.close());
        await listening;
        listening = listen(paths, new Set([root, ...paths, ...files].map(nameOf)));
      } else await waitForEventOrPoll();
      watching = wanted;
      await sleep(SETTLE_MS, signal);
      woken = new AbortController();
      if (!signal.aborted) yield;
    }
  } finally {
    attempt(() => watcher?.close());
  }
}

/**
 * A value that changes when the file is written or replaced, as far as the resolution of its
 * timestamps shows.
 */
export function fileVersion({ dev, ino, size, mtime, ctime }: Deno.FileInfo): string {
  return [dev, ino, size, Number(mtime), Number(ctime)].join();
}

/**
 * Resolves links. Deno shares watches by path, so with two paths to one inode, closing either watch
 * would end both.
 */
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

/**
 * Identifies the inode that a watch is attached to. It includes the birth time, because a folder
 * that is created again often gets the same inode number.
 */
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

/** The parent may not exist yet either, like /var/lib/cni on a new node. */
function nearestParentOf(path: string): string {
  const parent = parentOf(path);
  return parent === path || realPath(parent).length ? parent : nearestParentOf(parent);
}

function parentOf(path: string): string {
  return path.replace(/[^/]+\/*$/, "") || ".";
}
