/** Keeps over a reboot which interface had each of the Node's addresses. */
import type { Sighting, Sightings } from "../../rules/model/mod.ts";
import { attempt } from "../async/mod.ts";
import { describeError, log } from "../log/mod.ts";
import { NEXT_SIGHTINGS_FILE, SIGHTINGS_FILE } from "./files.ts";

export class SightingsFile {
  /** What the file says, or is about to. No file says that nothing has been seen. */
  #text = "[]";
  #writing = Promise.resolve();

  constructor(private readonly directory: string) {}

  /** Undefined where there is no file, or a damaged one. */
  read(): Sightings | undefined {
    return attempt(() => {
      const sightings = JSON.parse(Deno.readTextFileSync(`${this.directory}/${SIGHTINGS_FILE}`));
      if (sightings !== null && !sightings.every(isSighting)) return undefined;
      this.#text = JSON.stringify(sightings);
      return sightings;
    });
  }

  /** Does not wait for the disk. */
  save(sightings: Sightings): void {
    const text = JSON.stringify(sightings);
    if (text === this.#text) return;
    this.#text = text;
    this.#writing = this.#writing.then(() => this.#write(text)).catch((error) => {
      this.#text = "";
      // The state's own writes fail too, and say so.
      log.debug("Cannot save where the Node's addresses are", { error: describeError(error) });
    });
  }

  flush(): Promise<void> {
    return this.#writing;
  }

  async #write(text: string): Promise<void> {
    const next = `${this.directory}/${NEXT_SIGHTINGS_FILE}`;
    await Deno.mkdir(this.directory, { recursive: true, mode: 0o700 });
    await Deno.writeTextFile(next, text, { mode: 0o600 });
    const file = await Deno.open(next);
    await file.sync().finally(() => file.close());
    await Deno.rename(next, `${this.directory}/${SIGHTINGS_FILE}`);
  }
}

function isSighting({ address, interface: name = "", beside = [] }: Sighting): boolean {
  return Array.isArray(beside) &&
    [address, name, ...beside].every((each) => typeof each === "string");
}
