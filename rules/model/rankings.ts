/** A queue is stored in sorted runs of at most this length, to bound the cost of a splice. */
const LONGEST_RUN = 256;

/**
 * A sorted queue for each key, which stays cheap when thousands of Services claim one address.
 * Items that compare equal keep the order in which they were added.
 */
export class Rankings<T extends object> {
  /** Most queues have one item, which is stored without an array. */
  readonly #queues = new Map<string, T | T[][]>();

  constructor(private readonly compare: (a: T, b: T) => number) {}

  keys(): Iterable<string> {
    return this.#queues.keys();
  }

  first(key: string): T | undefined {
    const queue = this.#queues.get(key);
    return Array.isArray(queue) ? queue[0][0] : queue;
  }

  take(key: string, most: number): T[] {
    const items: T[] = [];
    for (const run of this.#runs(key)) {
      if (items.push(...run.slice(0, most - items.length)) >= most) break;
    }
    return items;
  }

  add(key: string, item: T): void {
    if (!this.#queues.has(key)) return void this.#queues.set(key, item);
    const runs = this.#runs(key);
    const [i, at] = placeAfter(runs, (other) => this.compare(other, item) <= 0);
    runs[i].splice(at, 0, item);
    if (runs[i].length > LONGEST_RUN) runs.splice(i + 1, 0, runs[i].splice(LONGEST_RUN / 2));
    this.#queues.set(key, runs);
  }

  /** The item must be in the queue, or this throws. */
  delete(key: string, item: T): void {
    if (this.#queues.get(key) === item) return void this.#queues.delete(key);
    const runs = this.#runs(key);
    let [i, at] = placeAfter(runs, (other) => this.compare(other, item) < 0);
    while ((at = runs[i].indexOf(item, at)) < 0) [i, at] = [i + 1, 0];
    runs[i].splice(at, 1);
    if (!runs[i].length) runs.splice(i, 1);
    if (!runs.length) this.#queues.delete(key);
  }

  #runs(key: string): T[][] {
    const queue = this.#queues.get(key);
    return Array.isArray(queue) ? queue : queue ? [[queue]] : [];
  }
}

function placeAfter<T>(runs: T[][], isAhead: (item: T) => boolean): [run: number, index: number] {
  const i = Math.min(countWhile(runs, (run) => isAhead(run.at(-1)!)), runs.length - 1);
  return [i, countWhile(runs[i], isAhead)];
}

function countWhile<T>(sorted: readonly T[], test: (item: T) => boolean): number {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (test(sorted[middle])) low = middle + 1;
    else high = middle;
  }
  return low;
}
