/** Objects by key, added and removed in constant time. Most keys have one, and pay for no set. */
export class Multimap<T extends object> {
  readonly #entries = new Map<string, T | Set<T>>();

  get(key: string): Iterable<T> {
    const entry = this.#entries.get(key);
    return entry instanceof Set ? entry : entry ? [entry] : [];
  }

  add(key: string, value: T): void {
    const entry = this.#entries.get(key);
    if (entry instanceof Set) entry.add(value);
    else this.#entries.set(key, entry ? new Set([entry, value]) : value);
  }

  delete(key: string, value: T): void {
    const entry = this.#entries.get(key);
    const isLast = entry instanceof Set ? entry.delete(value) && !entry.size : entry === value;
    if (isLast) this.#entries.delete(key);
  }
}
