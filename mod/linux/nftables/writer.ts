/** The way of every transaction to the kernel. */
import { type Command, objectsIn } from "../../../rules/nft/json.ts";
import { encodeBatch } from "../../../rules/nft/netlink/batch.ts";
import { Mutex } from "../../async/mod.ts";
import { BatchSocket } from "./batch_socket.ts";
import { Monitor } from "./monitor.ts";
import { Refusal } from "./refusal.ts";

/**
 * While anyone listens, the kernel holds a buffer of several kilobytes for each element and rule
 * until the commit ends, although our filter then discards them. Past this many, we do not listen.
 */
const MOST_NOTIFICATIONS = 200;

class Writer {
  readonly monitor = new Monitor(() => this.#socket.portId);
  readonly #mutex = new Mutex();
  #opened?: BatchSocket;
  #ownCommits = 0;

  /** All of the commands, atomically, or with a Refusal none. */
  async apply(commands: readonly Command[]): Promise<void> {
    await this.prepare(commands)();
  }

  /** Returns what applies the commands, which saves encoding them where they are sent often. */
  prepare(commands: readonly Command[]): () => Promise<void> {
    const batch = encodeBatch(commands);
    const isLarge = objectsIn(commands) > MOST_NOTIFICATIONS;
    const commit = async (): Promise<void> => {
      await this.#socket.send(batch, commands);
      this.#ownCommits++;
    };
    return () =>
      this.#mutex.run(() => isLarge && this.monitor.isListening ? this.#unheard(commit) : commit());
  }

  /** Has the kernel try the commands and undo them. Returns its Refusal, if it would refuse. */
  async check(commands: readonly Command[]): Promise<Refusal | undefined> {
    try {
      await this.#mutex.run(() => this.#socket.send(encodeBatch(commands, true), commands));
    } catch (error) {
      if (error instanceof Refusal) return error;
      throw error;
    }
  }

  /** A number that changes when another program commits, to any table, heard or not. */
  foreignCommits(): Promise<number> {
    return this.#mutex.run(() => this.#countForeignCommits());
  }

  /** Kept open: closing a netfilter socket waits for the kernel's deferred clean-up. */
  get #socket(): BatchSocket {
    return this.#opened ??= new BatchSocket();
  }

  #countForeignCommits(): number {
    return this.#socket.generation() - this.#ownCommits;
  }

  async #unheard(commit: () => Promise<void>): Promise<void> {
    const before = this.#countForeignCommits();
    // An empty batch waits until a commit that is under way has sent its notifications.
    await this.#socket.send(encodeBatch([]), []);
    this.monitor.listen(false);
    try {
      await commit();
    } finally {
      this.monitor.listen(true);
      if (this.#countForeignCommits() !== before) this.monitor.missed();
    }
  }
}

/** One for the process, so that the monitor knows all of its commits by one socket. */
export const nftables = new Writer();
