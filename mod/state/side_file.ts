/** A small JSON file beside the state, replaced whole. */
import { attempt } from "../async/mod.ts";
import { syncPath } from "../files/sync.ts";
import { describeError, log } from "../log/mod.ts";
import { nextOf } from "./files.ts";

export class SideFile<T> {
  /** What the file says, or is about to. No file says that the list is empty. */
  #text = "[]";
  #writing = Promise.resolve();

  constructor(
    private readonly directory: string,
    private readonly name: string,
    /** May throw in place of returning false. */
    private readonly isValid: (value: T) => boolean,
  ) {}

  /** Undefined where there is no file, or a damaged one. */
  read(): T | undefined {
    return attempt(() => {
      const value = JSON.parse(Deno.readTextFileSync(`${this.directory}/${this.name}`));
      if (!this.isValid(value)) return undefined;
      this.#text = JSON.stringify(value);
      return value;
    });
  }

  /** Does not wait for the disk. */
  save(value: T): void {
    const text = JSON.stringify(value);
    if (text === this.#text) return;
    this.#text = text;
    // Of those that wait for a slow disk, only the last is written.
    const writeIfLatest = (): unknown => text === this.#text && this.#write(text);
    this.#writing = this.#writing.then(writeIfLatest).then(() => {}, (error) => {
      if (text === this.#text) this.#text = "";
      // The state's own writes fail too, and say so.
      log.debug(`Cannot save ${this.name}`, { error: describeError(error) });
    });
  }

  flush(): Promise<void> {
    return this.#writing;
  }

  async #write(text: string): Promise<void> {
    const next = `${this.directory}/${nextOf(this.name)}`;
    await Deno.mkdir(this.directory, { recursive: true, mode: 0o700 });
    await Deno.writeTextFile(next, text, { mode: 0o600 });
    await syncPath(next);
    await Deno.rename(next, `${this.directory}/${this.name}`);
    await syncPath(this.directory);
  }
}
