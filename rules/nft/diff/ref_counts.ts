interface Recording<Part> {
  /** The parts that are new or changed. */
  readonly put: Part[];
  /** The names of the new parts. */
  readonly made: string[];
  readonly gone: Part[];
}

/** Reference counts for a table's chains, sets or elements. A part stays while anything uses it. */
export class RefCounts<Part> {
  readonly #entries = new Map<string, { readonly part: Part; users: number }>();
  /** For each name that was added or removed, its part when the recording began. */
  #before?: Map<string, Part | undefined>;

  get(name: string): Part | undefined {
    return this.#entries.get(name)?.part;
  }

  *values(): Generator<Part> {
    for (const { part } of this.#entries.values()) yield part;
  }

  /** Adds users. `make` is called only for the first, with the part from before the recording. */
  retain(name: string, make: (former?: Part) => Part, users = 1): void {
    const entry = this.#entries.get(name);
    if (entry) {
      entry.users += users;
      return;
    }
    this.#note(name, undefined);
    this.#entries.set(name, { part: make(this.#before?.get(name)), users });
  }

  /** Removes users, and returns the part if they were its last. */
  release(name: string, users = 1): Part | undefined {
    const entry = this.#entries.get(name);
    if (!entry || (entry.users -= users)) return undefined;
    this.#note(name, entry.part);
    this.#entries.delete(name);
    return entry.part;
  }

  startRecording(): void {
    this.#before = new Map();
  }

  /** Returns the net change. A part that was removed and came back the same does not count. */
  finishRecording(same: (a: Part, b: Part) => boolean = () => true): Recording<Part> {
    const put: Part[] = [];
    const made: string[] = [];
    const gone: Part[] = [];
    for (const [name, before] of this.#before ?? []) {
      const after = this.get(name);
      if (after && !(before && same(before, after))) put.push(after);
      if (after && !before) made.push(name);
      if (before && !after) gone.push(before);
    }
    this.#before = undefined;
    return { put, made, gone };
  }

  #note(name: string, before: Part | undefined): void {
    if (this.#before && !this.#before.has(name)) this.#before.set(name, before);
  }
}
