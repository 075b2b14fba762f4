/** inotify(7) as a plain descriptor, which can outlive the runtime as Deno's own watcher cannot. */
import { attempt } from "../async/mod.ts";
import { checked, Errno, errno, lastError, libc } from "./libc.ts";
import { openLibrary } from "./shared_library.ts";
import { CLOEXEC } from "./sockets/options.ts";

const SYMBOLS = {
  inotify_init1: { parameters: ["i32"], result: "i32" },
  inotify_add_watch: { parameters: ["i32", "buffer", "u32"], result: "i32" },
} as const satisfies Deno.ForeignLibraryInterface;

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

const ENOTDIR = 20;
/** The kernel gives up at the same number. */
const MAX_LINKS = 40;

/** Its descriptor can be read from the first event on. */
export class Inotify implements Disposable {
  readonly descriptor: number;
  readonly #calls = openLibrary("libc.so.6", SYMBOLS).symbols;

  constructor() {
    // errno can be read only once this has loaded.
    libc();
    this.descriptor = checked(this.#calls.inotify_init1(CLOEXEC), "Cannot use inotify");
  }

  /** Watches the files in a folder, if it exists. */
  watchFiles(folder: string): void {
    this.#add(folder, CHANGED);
  }

  /** Watches the way to a folder: for a missing part to come, and for any part to be replaced. */
  watchPath(path: string): void {
    const names = path.split("/");
    let folder = path.startsWith("/") ? "/" : "./";
    for (let links = 0; names.length && links < MAX_LINKS;) {
      const next = folder + names.shift();
      if (!this.#add(next, REPLACED)) {
        this.#add(folder, ADDED);
        // It may have come between the two calls.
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
    const name = new TextEncoder().encode(`${path}\0`);
    if (this.#calls.inotify_add_watch(this.descriptor, name, events | IN_MASK_ADD) >= 0) {
      return true;
    }
    if (errno() === Errno.ENOENT || errno() === ENOTDIR) return false;
    throw lastError(`Cannot watch ${path}`);
  }

  [Symbol.dispose](): void {
    libc().close(this.descriptor);
  }
}
