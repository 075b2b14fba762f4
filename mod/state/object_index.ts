import { type Kind, KINDS } from "../../rules/model/mod.ts";

/** Indexes items by kind and key, without building a string from the two for each lookup. */
export class ObjectIndex<T extends { readonly kind: Kind; readonly key: string }> {
  readonly #byKind = new Map(KINDS.map((kind) => [kind, new Map<string, T>()]));

  constructor(items: Iterable<T> = []) {
    for (const item of items) this.put(item);
  }

  put(item: T): void {
    this.#byKind.get(item.kind)!.set(item.key, item);
  }

  get(kind: Kind, key: string): T | undefined {
    return this.#byKind.get(kind)!.get(key);
  }

  /** Removes an item and returns it. */
  take(kind: Kind, key: string): T | undefined {
    const ofKind = this.#byKind.get(kind)!;
    const item = ofKind.get(key);
    ofKind.delete(key);
    return item;
  }

  toArray(): T[] {
    return ([] as T[]).concat(...Array.from(this.#byKind.values(), (each) => [...each.values()]));
  }
}
