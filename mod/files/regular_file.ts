/**
 * Reads and writes files without ever opening a FIFO. That would block until its other end is
 * opened, and no signal handler could run meanwhile.
 */
import { attempt } from "../async/mod.ts";
import { describeError, OperatorError } from "../log/mod.ts";

/** A file of the wrong type or size. The message completes a sentence that starts with "it". */
export class UnfitFile extends Error {
  constructor(message: string, readonly fix: string) {
    super(message);
  }
}

/** Throws an UnfitFile for anything but a regular file within the limit. */
export function openRegularFile(path: string, maxBytes: number): Deno.FsFile {
  const { isFile, isDirectory, size } = Deno.statSync(path);
  if (isDirectory) throw new UnfitFile("is a folder", "Name a file in it");
  if (!isFile) throw notRegular();
  if (size > maxBytes) throw overLimit(maxBytes);
  return Deno.openSync(path);
}

/**
 * Reads to the end of the file. The stated size is only a first guess, because a file may grow, and
 * a pipe or a file in /proc states none.
 */
export function readAll(file: Deno.FsFile, maxBytes: number): Uint8Array {
  let bytes = new Uint8Array(Math.min(file.statSync().size || 4096, maxBytes) + 1);
  let length = 0;
  for (let count; (count = file.readSync(bytes.subarray(length)));) {
    length += count;
    if (length > maxBytes) throw overLimit(maxBytes);
    if (length < bytes.length) continue;
    bytes = new Uint8Array(bytes.buffer.transfer(Math.min(2 * length, maxBytes + 1)));
  }
  return bytes.subarray(0, length);
}

export function notRegular(): UnfitFile {
  return new UnfitFile("is not a regular file", "Put a regular file in its place");
}

export function overLimit(maxBytes: number): UnfitFile {
  return new UnfitFile(
    `is over the limit of ${maxBytes} bytes`,
    "Check that it is the right file, or make it smaller",
  );
}

/** First removes whatever has that name, so as to write neither to a FIFO nor through a link. */
export function writeNewFile(path: string, text: string, mode: number): void {
  attempt(() => Deno.removeSync(path));
  Deno.writeTextFileSync(path, text, { createNew: true, mode });
}

/**
 * Replaces a file atomically, and lets the caller's group read it. Root writes such files for the
 * agent.
 */
export function replaceForGroup(path: string, text: string, fix: string): void {
  try {
    writeNewFile(`${path}.new`, text, 0o640);
    Deno.renameSync(`${path}.new`, path);
  } catch (cause) {
    throw new OperatorError(`Cannot write ${path}: ${describeError(cause)}`, { fix, cause });
  }
}

/** Calls fsync on a file, or on a folder to make the names in it durable. */
export async function syncPath(path: string): Promise<void> {
  const file = await Deno.open(path);
  await file.sync().finally(() => file.close());
}
