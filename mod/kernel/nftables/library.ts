/**
 * libnftables, open while it is needed. It parses every set on the host before a transaction, and
 * some sets crash it. So where another program has any, it runs in a child process.
 */
import { Mutex } from "../../async/mod.ts";
import { trimHeap } from "../libc.ts";
import { ownCommand } from "../programs.ts";
import { listRiskySets, type RiskySet } from "./dump.ts";
import { ChildEnded, LibraryChild } from "./library_child.ts";
import { Libnftables } from "./libnftables.ts";
import { readsNewerSets } from "./notes.ts";

const IDLE_MS = 5000;
/** Until it is tried again on the same sets, since it may have been upgraded. */
const CRASH_MEMORY_MS = 60_000;
/** Any other end, such as a kill for lack of memory, says nothing against the sets. */
const FAULTS = ["SIGSEGV", "SIGABRT", "SIGBUS", "SIGILL", "SIGFPE", "SIGTRAP"];
const MOST_TABLES_NAMED = 5;

export class LibraryCrash extends Error {}

export interface LibraryOptions {
  /** What starts edgeproxy. */
  readonly command?: readonly string[];
  /** Told the port id that the next commits come from, or that there is none. */
  readonly sendsFrom?: (portId: number | undefined) => void;
}

export class Library implements Disposable {
  readonly #mutex = new Mutex();
  #open?: Libnftables | LibraryChild;
  /** Forgotten when the library is closed, since the next one may be another. */
  #version?: string;
  #idleTimer?: ReturnType<typeof setTimeout>;
  #crash?: { readonly error: LibraryCrash; readonly sets: string; readonly until: number };

  constructor(private readonly options: LibraryOptions = {}) {}

  /** Rejects with a Refusal or a LibraryCrash. */
  run(commands: readonly object[]): Promise<void> {
    return this.#use(() => this.#guarded((library) => library.run(commands)));
  }

  check(commands: readonly object[]): Promise<void> {
    return this.#use(() => this.#guarded((library) => library.check(commands)));
  }

  /** For this it reads no set. */
  version(): Promise<string> {
    return this.#use(() => this.#readVersion());
  }

  /** Call only once every transaction has settled. */
  [Symbol.dispose](): void {
    clearTimeout(this.#idleTimer);
    this.#replace(undefined);
    this.#version = undefined;
    trimHeap();
  }

  #use<Result>(job: () => Promise<Result>): Promise<Result> {
    return this.#mutex.run(async () => {
      clearTimeout(this.#idleTimer);
      try {
        return await job();
      } finally {
        Deno.unrefTimer(this.#idleTimer = setTimeout(() => this[Symbol.dispose](), IDLE_MS));
      }
    });
  }

  async #guarded(job: (library: Libnftables | LibraryChild) => Promise<void>): Promise<void> {
    const foreign = await this.#foreignSets();
    if (!foreign.length) return await job(this.#inProcess());
    const sets = JSON.stringify(foreign);
    if (this.#crash?.sets === sets && performance.now() < this.#crash.until) {
      throw this.#crash.error;
    }
    try {
      await job(await this.#inChild());
    } catch (cause) {
      if (!(cause instanceof ChildEnded)) throw cause;
      this.#replace(undefined);
      const error = new LibraryCrash(describeCrash(cause, foreign));
      const until = performance.now() + (FAULTS.includes(cause.message) ? CRASH_MEMORY_MS : 0);
      this.#crash = { error, sets, until };
      throw error;
    }
  }

  /** Our own sets are among them if this library is older than the one that made them. */
  async #foreignSets(): Promise<RiskySet[]> {
    const sets = listRiskySets();
    const others = sets.filter(({ isOurs }) => !isOurs);
    return others.length === sets.length || readsNewerSets(await this.#readVersion())
      ? others
      : sets;
  }

  async #readVersion(): Promise<string> {
    return this.#version ??= await this.#inProcess().version();
  }

  #inProcess(): Libnftables {
    return this.#open instanceof Libnftables ? this.#open : this.#replace(Libnftables.open());
  }

  async #inChild(): Promise<LibraryChild> {
    if (this.#open instanceof LibraryChild) return this.#open;
    return this.#replace(await LibraryChild.start(this.options.command ?? ownCommand()));
  }

  #replace<Next extends Libnftables | LibraryChild | undefined>(next: Next): Next {
    this.#open?.[Symbol.dispose]();
    this.#open = next;
    this.options.sendsFrom?.(next?.portId);
    return next;
  }
}

function describeCrash({ message }: ChildEnded, sets: readonly RiskySet[]): string {
  const suspects = sets.some(({ isNewer }) => isNewer)
    ? sets.filter(({ isNewer }) => isNewer)
    : sets;
  const tables = [...new Set(suspects.map(({ table }) => JSON.stringify(table)))];
  return `libnftables crashed (${message}), most likely on another program's sets in table ` +
    `${tables.slice(0, MOST_TABLES_NAMED).join(", ")}. ` +
    "Upgrade it to 1.1.4 or later, or use the container image";
}
