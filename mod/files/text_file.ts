/** Text files as people save them: with or without a BOM, in UTF-8 or UTF-16, with any line ends. */
import { OperatorError } from "../log/operator_error.ts";

const DEFAULT_MAX_BYTES = 16 * 1024 * 1024;
const CHUNK_BYTES = 64 * 1024;

/** Throws an OperatorError (status 2) whose `cause` is the system's error, where there is one. */
export function readTextFile(path: string, maxBytes: number = DEFAULT_MAX_BYTES): string {
  const bytes = readUpTo(path, maxBytes + 1);
  if (bytes.length > maxBytes) {
    throw new OperatorError(`Cannot read ${path}: it is over the limit of ${maxBytes} bytes`, {
      mend: "Check that it is the right file, or make it smaller",
      exitStatus: 2,
    });
  }
  return decodeText(bytes);
}

export function decodeText(bytes: Uint8Array): string {
  return new TextDecoder(encodingOf(bytes)).decode(bytes).replace(/\r\n?/g, "\n");
}

/** Without a BOM, UTF-16 shows in the zero byte of its first character, which is ASCII. */
function encodingOf([first, second]: Uint8Array): string {
  if (first === 0xff && second === 0xfe || first > 0 && second === 0) return "utf-16le";
  if (first === 0xfe && second === 0xff || first === 0 && second > 0) return "utf-16be";
  return "utf-8";
}

/** A pipe or a device states no size, so the limit is kept while reading. */
function readUpTo(path: string, limit: number): Uint8Array {
  try {
    using file = Deno.openSync(path);
    let buffer = new Uint8Array(Math.min(limit, (file.statSync().size || CHUNK_BYTES) + 1));
    let length = 0;
    while (length < limit) {
      if (length === buffer.length) {
        const larger = new Uint8Array(Math.min(limit, length * 2));
        larger.set(buffer);
        buffer = larger;
      }
      const count = file.readSync(buffer.subarray(length));
      if (count === null) break;
      length += count;
    }
    return buffer.subarray(0, length);
  } catch (cause) {
    const [reason, mend] = explain(cause);
    throw new OperatorError(`Cannot read ${path}: ${reason}`, { mend, exitStatus: 2, cause });
  }
}

function explain(error: unknown): [reason: string, mend: string] {
  if (error instanceof Deno.errors.NotFound) {
    return ["there is no such file", "Check the path and, in a container, that it is mounted"];
  }
  if (error instanceof Deno.errors.PermissionDenied) {
    return ["permission denied", "Let the user that runs edgeproxy read it"];
  }
  if (error instanceof Deno.errors.IsADirectory) return ["it is a folder", "Name a file in it"];
  return [error instanceof Error ? error.message : String(error), "Check the path and the disk"];
}
