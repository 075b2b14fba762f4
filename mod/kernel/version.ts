/** Compares the leading numbers, so 1.0.10 is above 1.0.9 and a vendor's suffix is ignored. */
export function isAtLeast(version: string, minimum: string): boolean {
  const have = (/\d+(?:\.\d+)*/.exec(version)?.[0] ?? "0").split(".").map(Number);
  const gaps = minimum.split(".").map((part, i) => (have[i] ?? 0) - Number(part));
  return (gaps.find((gap) => gap !== 0) ?? 0) >= 0;
}
