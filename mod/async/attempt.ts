/** Returns undefined if `action` throws. Use it only where the cause makes no difference. */
export function attempt<Result>(action: () => Result): Result | undefined {
  try {
    return action();
  } catch {
    return undefined;
  }
}
