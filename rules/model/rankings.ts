/** Queues by key, for where thousands may want one thing. A change takes a binary search. */
export class Rankings<T> {
  readonly #queues = new Map<string, T[]>();

  constructor(private readonly compare: (a: T, b: T) => number) {}

  keys(): Iterable<string> {
    return this.#queues.keys();
  }

  /** In order, and of equals the earlier first. Valid until the next change. */
  get(key: string): readonly T[] | undefined {
    return this.#queues.get(key);
  }

  add(key: string, item: T): void {
    const queue = this.#queues.get(key);
    if (!queue) this.#queues.set(key, [item]);
    else queue.splice(countWhile(queue, (other) => this.compare(other, item) <= 0), 0, item);
  }

  /** It must have been added. */
  delete(key: string, item: T): void {
    const queue = this.#queues.get(key)!;
    if (queue.length === 1) return void this.#queues.delete(key);
    const ahead = countWhile(queue, (other) => this.compare(other, item) < 0);
    queue.splice(queue.indexOf(item, ahead), 1);
  }
}

function countWhile<T>(sorted: readonly T[], holds: (item: T) => boolean): number {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (holds(sorted[middle])) low = middle + 1;
    else high = middle;
  }
  return low;
}
