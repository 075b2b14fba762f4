/**
 * inotify(7) as a plain descriptor. Unlike Deno's file watcher, it can be handed to another program
 * by `sleepInShell`.
 */
import { attempt } from "../async/mod.ts";
import { checked, cString, Errno, errno, lastError, libc } from "./libc.ts";
import { openLibrary } from "./shared_library.ts";
import { CLOEXEC } from "./sockets/options.ts";

const SYMBOLS = {
  inotify_init1: { parameters: ["i32"], result: "i32" },
  inotify_add_watch: { parameters: ["i32", "buffer", "u32"], result: "i32" },
} as const satisfies Deno.ForeignLibraryInterface;

// From linux/inotify.h.
const IN_MODIFY = 0x2;
const IN_ATTRIB = 0x4;
const IN_MOVED_FROM = 0x40;
const IN_MOVED_TO = 0x80;
const IN_CREATE = 0x100;
const IN_DELETE = 0x200;
const IN_DELETE_SELF = 0x400;
const IN_MOVE_SELF = 0x800;
const IN_DONT_FOLLOW = 0x2000000;
const IN_MASK_ADD = 0x20000000;

const ADDED = IN_CREATE | IN_MOVED_TO;
const CHANGED = ADDED | IN_DELETE | IN_MOVED_FROM | IN_MODIFY | IN_ATTRIB;
const REPLACED = IN_DELETE_SELF | IN_MOVE_SELF | IN_DONT_FOLLOW;

/** The kernel follows at most this many symbolic links in a path. */
const MAXSYMLINKS = 40;

/** The descriptor becomes readable at the first event. Nothing here reads the events. */
export class Inotify implements Disposable {
  readonly descriptor: number;
  readonly #calls = openLibrary("libc.so.6", SYMBOLS).symbols;

  constructor() {
    // Load libc first, since errno cannot be read until it is loaded.
    libc();
    this.descriptor = checked(this.#calls.inotify_init1(CLOEXEC), "Cannot use inotify");
  }

  /** Watches the files in a folder, if it exists. */
  watchFiles(folder: string): void {
    this.#add(folder, CHANGED);
  }

  /**
   * Watches every component of a path, following symbolic links. An event comes when a missing
   * component is created, or when an existing one is deleted or moved.
   */
  watchPath(path: string): void {
    const names = path.split("/");
    let folder = path.startsWith("/") ? "/" : "./";
    for (let links = 0; names.length && links < MAXSYMLINKS;) {
      const next = folder + names.shift();
      if (!this.#add(next, REPLACED)) {
        this.#add(folder, ADDED);
        // Try again, since the component may have been created before its parent was watched.
        if (!this.#add(next, REPLACED)) return;
      }
      const target = attempt(() => Deno.readLinkSync(next));
      if (target === undefined) folder = `${next}/`;
      else {
        links++;
        names.unshift(...target.split("/"));
        if (target.startsWith("/")) folder = "/";
      }
    }
  }

  #add(path: string, events: number): boolean {
    const name = cString(path);
    if (this.#calls.inotify_add_watch(this.descriptor, name, events | IN_MASK_ADD) >= 0) {
      return true;
    }
    if (errno() === Errno.ENOENT || errno() === Errno.ENOTDIR) return false;
    throw lastError(`Cannot watch ${path}`);
  }

  [Symbol.dispose](): void {
    libc().close(this.descriptor);
  }
}
