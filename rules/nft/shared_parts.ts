interface Recording<Part> {
  /** New or altered. */
  readonly put: Part[];
  /** The names of the new. */
  readonly made: string[];
  readonly gone: Part[];
}

/** Parts of a table that stay for as long as anything uses them. */
export class SharedParts<Part> {
  readonly #entries = new Map<string, { readonly part: Part; users: number }>();
  /** How each name that came or went stood when recording began. */
  #before?: Map<string, Part | undefined>;

  get(name: string): Part | undefined {
    return this.#entries.get(name)?.part;
  }

  *values(): Generator<Part> {
    for (const { part } of this.#entries.values()) yield part;
  }

  /** `make` is called for the first user only, with the part as it was when recording began. */
  hold(name: string, make: (former?: Part) => Part, users = 1): void {
    const entry = this.#entries.get(name);
    if (entry) {
      entry.users += users;
      return;
    }
    this.#note(name, undefined);
    this.#entries.set(name, { part: make(this.#before?.get(name)), users });
  }

  /** The part, if those were its last users. */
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

  /** The net effect since recording began: a part that went and came back the same is none. */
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
