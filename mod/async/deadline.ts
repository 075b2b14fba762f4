const SLICES = 4;

/**
 * Calls `expire` once the other side has had `ms` to answer, unless it is disposed of first. After
 * a stall of this process, a plain timer would fire before the waiting answer is read, and blame
 * the other side. So the time runs in slices, and a stall of any length uses up only one.
 */
export function deadline(ms: number, expire: () => void): Disposable {
  let slicesLeft = SLICES;
  let timer = setTimeout(endSlice, ms / SLICES);
  function endSlice(): void {
    if (--slicesLeft) timer = setTimeout(endSlice, ms / SLICES);
    else expire();
  }
  return { [Symbol.dispose]: () => clearTimeout(timer) };
}

/** Waits for `task`, but no longer than `ms`. */
export async function atMost(ms: number, task: Promise<unknown> | undefined): Promise<void> {
  const { promise, resolve } = Promise.withResolvers<void>();
  const timer = setTimeout(resolve, ms);
  try {
    await Promise.race([task, promise]);
  } finally {
    clearTimeout(timer);
  }
}
