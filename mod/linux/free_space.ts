/** Deno has no call for this, and importing node:fs for its own would load megabytes. */
import { openLibrary } from "./shared_library.ts";

const SYMBOLS = {
  statvfs: { parameters: ["buffer", "buffer"], result: "i32", nonblocking: true },
} as const satisfies Deno.ForeignLibraryInterface;
/** `struct statvfs` in 64-bit words, and the places of `f_frsize` and `f_bavail` in it. */
const [WORDS, BLOCK_SIZE, BLOCKS_AVAILABLE] = [14, 1, 4];

let library: Deno.DynamicLibrary<typeof SYMBOLS> | undefined;

/** The bytes that any user may still write on the file system of `path`, where it tells. */
export async function freeSpace(path: string): Promise<number | undefined> {
  library ??= openLibrary("libc.so.6", SYMBOLS);
  const answer = new BigUint64Array(WORDS);
  const failed = await library.symbols.statvfs(new TextEncoder().encode(`${path}\0`), answer);
  return failed ? undefined : Number(answer[BLOCK_SIZE] * answer[BLOCKS_AVAILABLE]);
}
