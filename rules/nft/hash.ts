/** A fast, non-cryptographic hash. Its results are in the rules, so they must never change. */

type Words = readonly [number, number];

const SEED: Words = [0x811c9dc5 | 0, 0x9e3779b9 | 0];

/** Returns 64 well-mixed bits as two words. */
export function hashWords(text: string, start = SEED): Words {
  const state = hashStart(text, start);
  return [avalanche(state[0] + state[1]), avalanche(state[1])];
}

/** Hashes a prefix that many texts share. Pass the result to `hashWords` as `start`. */
export function hashStart(text: string, start = SEED): Words {
  let high = start[0];
  let low = start[1];
  for (let i = 0; i < text.length; i++) {
    const code = text.charCodeAt(i);
    high = Math.imul(high ^ code, 0x01000193);
    low = Math.imul(low ^ code, 0x85ebca6b);
    low ^= low >>> 15;
  }
  return [high, low];
}

export function hashHex(text: string): string {
  return hashWords(text).map((word) => word.toString(16).padStart(8, "0")).join("");
}

function avalanche(word: number): number {
  word = Math.imul(word ^ word >>> 16, 0x7feb352d);
  word = Math.imul(word ^ word >>> 15, 0x846ca68b);
  return (word ^ word >>> 16) >>> 0;
}
