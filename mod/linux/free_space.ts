/** Calls statvfs(3). Deno has no API for it, and importing node:fs would load megabytes of code. */
import { cString } from "./libc.ts";
import { openLibrary } from "./shared_library.ts";

const SYMBOLS = {
  statvfs: { parameters: ["buffer", "buffer"], result: "i32", nonblocking: true },
} as const satisfies Deno.ForeignLibraryInterface;
/** The size of `struct statvfs` and the positions of two of its fields, in 64-bit words. */
const [WORDS, F_FRSIZE, F_BAVAIL] = [14, 1, 4];

let library: Deno.DynamicLibrary<typeof SYMBOLS> | undefined;

/** The bytes free for unprivileged users on the file system of `path`, or undefined on an error. */
export async function freeSpace(path: string): Promise<number | undefined> {
  library ??= openLibrary("libc.so.6", SYMBOLS);
  const answer = new BigUint64Array(WORDS);
  const failed = await library.symbols.statvfs(cString(path), answer);
  return failed ? undefined : Number(answer[F_FRSIZE] * answer[F_BAVAIL]);
}
