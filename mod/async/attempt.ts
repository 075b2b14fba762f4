/** Undefined where `action` throws, for failures whose cause makes no difference. */
export function attempt<Result>(action: () => Result): Result | undefined {
  try {
    return action();
  } catch {
    return undefined;
  }
}
