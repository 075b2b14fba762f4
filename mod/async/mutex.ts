/** Runs jobs one at a time, in the order asked. With nothing ahead of it, a job starts at once. */
export class Mutex {
  #last?: Promise<unknown>;

  run<T>(job: () => T | Promise<T>): Promise<T> {
    const result = this.#last ? this.#last.then(job) : Promise.try(job);
    const finish = (): void => {
      if (this.#last === settled) this.#last = undefined;
    };
    const settled = this.#last = result.then(finish, finish);
    return result;
  }
}
