/** Text files as people save them: with or without a BOM, in UTF-8 or UTF-16, with any line ends. */
// Its other entries touch `Buffer`, which makes Deno load 7 MB of Node.
import { legacyHookDecode } from "@exodus/bytes/encoding-browser.js";
import type { Pacer, Steps } from "../async/pacer.ts";
import { configError, type OperatorError } from "../log/mod.ts";

export const DEFAULT_MAX_BYTES = 16 * 1024 * 1024;
const CHUNK_LENGTH = 256 * 1024;
/** YAML allows UTF-16 with no BOM, and then the place of the first zero byte says which. */
const WITHOUT_BOM = ["utf-16be", "utf-16le"];

/** Throws an OperatorError (status 2) whose `cause` is the system's error, where there is one. */
export function readTextFile(path: string, maxBytes: number = DEFAULT_MAX_BYTES): string {
  const bytes = readWithin(path, maxBytes);
  if (!bytes) throw tooLarge(path, maxBytes);
  return decodeText(bytes);
}

/** As `readTextFile`, with the event loop turning, however long the file or slow the disk. */
export async function readLongTextFile(
  path: string,
  maxBytes: number,
  pacer: Pacer,
): Promise<string> {
  const bytes = await fetchWithin(path, maxBytes).catch((cause) =>
    Promise.reject(unreadable(path, cause))
  );
  if (!bytes) throw tooLarge(path, maxBytes);
  const text = decode(bytes);
  return text.includes("\r") ? await pacer.run(unifyLineEndsInSteps(text)) : text;
}

export function decodeText(bytes: Uint8Array): string {
  return unifyLineEnds(decode(bytes));
}

function decode(bytes: Uint8Array): string {
  return legacyHookDecode(bytes, WITHOUT_BOM[bytes.subarray(0, 2).indexOf(0)]);
}

function unifyLineEnds(text: string): string {
  return text.replace(/\r\n?/g, "\n");
}

function* unifyLineEndsInSteps(text: string): Steps<string> {
  const chunks: string[] = [];
  for (let start = 0, end; start < text.length; start = end) {
    end = start + CHUNK_LENGTH;
    if (text[end] === "\n") end++;
    chunks.push(unifyLineEnds(text.slice(start, end)));
    yield;
  }
  return chunks.join("");
}

async function fetchWithin(path: string, limit: number): Promise<Uint8Array | undefined> {
  const { isFile, size } = Deno.statSync(path);
  if (isFile) return size > limit ? undefined : await Deno.readFile(path);
  const file = await Deno.open(path);
  try {
    const bytes = new Uint8Array(limit + 1);
    let length = 0;
    for (let count; (count = await file.read(bytes.subarray(length)));) length += count;
    return length > limit ? undefined : bytes.subarray(0, length);
  } finally {
    file.close();
  }
}

function readWithin(path: string, limit: number): Uint8Array | undefined {
  try {
    const { isFile, size } = Deno.statSync(path);
    if (isFile) return size > limit ? undefined : Deno.readFileSync(path);
    // A pipe or a device states no size, and may never end.
    using file = Deno.openSync(path);
    const bytes = new Uint8Array(limit + 1);
    let length = 0;
    for (let count; (count = file.readSync(bytes.subarray(length)));) length += count;
    return length > limit ? undefined : bytes.subarray(0, length);
  } catch (cause) {
    throw unreadable(path, cause);
  }
}

function tooLarge(path: string, maxBytes: number): OperatorError {
  return configError(
    `Cannot read ${path}: it is over the limit of ${maxBytes} bytes`,
    "Check that it is the right file, or make it smaller",
  );
}

function unreadable(path: string, cause: unknown): OperatorError {
  const [reason, mend] = explain(cause);
  return configError(`Cannot read ${path}: ${reason}`, mend, cause);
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
