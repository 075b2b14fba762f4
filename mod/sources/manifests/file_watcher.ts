/** Calls back when something happens that may have changed the manifests. */
import { log } from "../../log/log.ts";
import { describeError } from "../../log/operator_error.ts";
import { isManifestName } from "./listing.ts";

export class FileWatcher {
  #watcher?: Deno.FsWatcher;
  /** The paths and inodes being watched: a watch stays with its inode when a name moves on. */
  #identity = "";
  #hasWarned = false;

  constructor(private readonly root: string, private readonly onEvent: () => void) {}

  /** Returns whether the watch was set anew, in which case an event may have been missed. */
  follow(files: readonly string[]): boolean {
    const targets = files.flatMap(realPath);
    // The parent sees the root replaced; the root itself may be a file mounted into a container.
    const wanted = [parentOf(this.root), this.root].flatMap(realPath).concat(targets.map(parentOf));
    const paths = [...new Set(wanted)];
    const identity = paths.map((path) => `${path}:${inodeOf(path)}`).join();
    if (identity === this.#identity) return false;
    this.close();
    this.#identity = identity;
    this.#listen(paths, new Set([this.root, ...paths, ...targets].map(nameOf)));
    return true;
  }

  close(): void {
    const watcher = this.#watcher;
    this.#watcher = undefined;
    watcher?.close();
  }

  async #listen(paths: string[], names: ReadonlySet<string>): Promise<void> {
    // A ConfigMap changes by the swap of a link named "..data".
    const matters = (name: string): boolean =>
      isManifestName(name) || name.startsWith("..") || names.has(name);
    try {
      this.#watcher = Deno.watchFs(paths.filter(isReadable), { recursive: false });
      for await (const { kind, paths, flag } of this.#watcher) {
        if (flag || kind !== "access" && paths.map(nameOf).some(matters)) this.onEvent();
      }
    } catch (error) {
      this.#watcher = undefined;
      if (this.#hasWarned) return;
      this.#hasWarned = true;
      log.warn("Cannot watch the manifests, so changes take seconds. Check fs.inotify's limits", {
        path: this.root,
        error: describeError(error),
      });
    }
  }
}

function realPath(path: string): string[] {
  try {
    return [Deno.realPathSync(path)];
  } catch {
    return [];
  }
}

function inodeOf(path: string): string {
  try {
    // A folder that is deleted and made again often gets the same number.
    const { ino, birthtime } = Deno.statSync(path);
    return `${ino}:${Number(birthtime)}`;
  } catch {
    return "";
  }
}

function isReadable(path: string): boolean {
  try {
    if (Deno.statSync(path).isFifo) return false;
    Deno.openSync(path).close();
    return true;
  } catch {
    return false;
  }
}

function nameOf(path: string): string {
  return path.replace(/\/+$/, "").split("/").at(-1)!;
}

function parentOf(path: string): string {
  return path.replace(/[^/]+\/*$/, "") || ".";
}
