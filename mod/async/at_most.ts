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
