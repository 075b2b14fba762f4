/** A small JSON file beside the state, replaced whole. */
import { attempt, retryDelayMs } from "../async/mod.ts";
import { syncPath, UnfitFile } from "../files/regular_file.ts";
import { readTextFile } from "../files/text_file.ts";
import { describeError, log } from "../log/mod.ts";
import { nextOf } from "./files.ts";
import { isOutOfRoom, makingRoom } from "./room.ts";

const DEFAULT_MAX_BYTES = 4 * 1024 * 1024;
const FIRST_RETRY_MS = 1000;
const LAST_RETRY_MS = 8000;

/** The files whose last write has failed, by path. A later writer of one takes it over. */
const behind = new Map<string, { readonly directory: string; flush(): Promise<void> }>();

export async function retrySideFiles(directory: string): Promise<void> {
  for (const file of [...behind.values()]) if (file.directory === directory) await file.flush();
}

export class SideFile<T> {
  /** What the file says, or is about to. No file says that the list is empty. */
  #text = "[]";
  #writing = Promise.resolve();
  #failuresInARow = 0;
  #timer?: ReturnType<typeof setTimeout>;

  constructor(
    readonly directory: string,
    private readonly name: string,
    /** May throw in place of returning false. */
    private readonly isValid: (value: T) => boolean,
    private readonly maxBytes: number = DEFAULT_MAX_BYTES,
  ) {}

  /** Undefined where there is no file, or one that is damaged, too large or not a regular file. */
  read(): T | undefined {
    try {
      const text = readTextFile(this.#path, this.maxBytes);
      const value = attempt(() => JSON.parse(text));
      if (value === undefined || !attempt(() => this.isValid(value))) {
        return this.#ignore("is damaged");
      }
      this.#text = JSON.stringify(value);
      return value;
    } catch (error) {
      const { cause } = error as Error;
      if (cause instanceof UnfitFile) this.#ignore(cause.message);
    }
  }

  /** Does not wait for the disk. */
  save(value: T): void {
    const text = JSON.stringify(value);
    if (text === this.#text) return;
    this.#text = text;
    this.#enqueue(text);
  }

  /** Resolves once the last value is on the disk, or has failed once more to get there. */
  async flush(): Promise<void> {
    await this.#writing;
    if (behind.get(this.#path) === this) this.#enqueue(this.#text);
    await this.#writing;
  }

  get #path(): string {
    return `${this.directory}/${this.name}`;
  }

  #ignore(why: string): undefined {
    log.warn(
      `Cannot use ${this.#path}: it ${why}. Remove it, and the agent writes a new one`,
    );
  }

  #enqueue(text: string): void {
    behind.delete(this.#path);
    this.#writing = this.#writing.then(async () => {
      // Of those that wait for a slow disk, only the last is written.
      if (text !== this.#text) return;
      clearTimeout(this.#timer);
      try {
        await makingRoom(this.directory, () => this.#write(text));
        behind.delete(this.#path);
        this.#failuresInARow = 0;
      } catch (error) {
        this.#failed(error);
      }
    });
  }

  #failed(error: unknown): void {
    behind.set(this.#path, this);
    const delay = retryDelayMs(this.#failuresInARow, FIRST_RETRY_MS, LAST_RETRY_MS);
    Deno.unrefTimer(this.#timer = setTimeout(() => this.flush(), delay));
    if (this.#failuresInARow++) return;
    // Any other fault stops the state's own writes too, and they say so.
    const tell = isOutOfRoom(error) ? log.warn : log.debug;
    tell(`Cannot save ${this.#path}: ${describeError(error)}. Free space, or set --state-dir`);
  }

  async #write(text: string): Promise<void> {
    const next = `${this.directory}/${nextOf(this.name)}`;
    await Deno.mkdir(this.directory, { recursive: true, mode: 0o700 });
    const discard = (): Promise<void> => Deno.remove(next).catch(() => {});
    // Writing to a FIFO of that name would never end.
    await discard();
    try {
      await Deno.writeTextFile(next, text, { createNew: true, mode: 0o600 });
      await syncPath(next);
      await Deno.rename(next, this.#path);
    } catch (error) {
      // Half of it would hold room that the state could use.
      await discard();
      throw error;
    }
    await syncPath(this.directory);
  }
}
