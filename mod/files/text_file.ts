/** Reads text files in UTF-8 or UTF-16, with or without a BOM, and with any line endings. */
// The package's other entry points use `Buffer`, which makes Deno load 7 MB of Node's modules.
import { legacyHookDecode } from "@exodus/bytes/encoding-browser.js";
import { attempt } from "../async/mod.ts";
import type { Pacer, Steps } from "../async/pacer.ts";
import { configError, type OperatorError } from "../log/mod.ts";
import { notRegular, openRegularFile, overLimit, readAll, UnfitFile } from "./regular_file.ts";

export const DEFAULT_MAX_BYTES = 16 * 1024 * 1024;
const CHUNK_LENGTH = 256 * 1024;
/**
 * YAML allows UTF-16 with no BOM. The position of the first zero byte then gives the byte order.
 */
const WITHOUT_BOM = ["utf-16be", "utf-16le"];

/** The text that was read from each pipe, by its path. */
const piped = new Map<string, string>();
let mayWaitForPipes = true;
/** A pipe that was named at the start, and that `readLongTextFile` has not read yet. */
let pendingPipe: string | undefined;

/**
 * Reads a regular file, and never waits for a FIFO. Throws an OperatorError (status 2) whose
 * `cause` is an UnfitFile or the system's error.
 */
export function readTextFile(path: string, maxBytes: number = DEFAULT_MAX_BYTES): string {
  return readOpened(path, maxBytes, () => openRegularFile(path, maxBytes));
}

/**
 * Like `readTextFile`, but also reads a pipe, as in `--config <(...)`. A pipe can be read only
 * once, so later calls return the same text.
 */
export function readTextFileOrPipe(path: string, maxBytes: number = DEFAULT_MAX_BYTES): string {
  const info = attempt(() => Deno.statSync(path));
  if (info?.isFile || info?.isDirectory) return readTextFile(path, maxBytes);
  if (info && mayWaitForPipes && !piped.has(path)) {
    piped.set(path, readOpened(path, maxBytes, () => Deno.openSync(path)));
  }
  return piped.get(path) ?? readTextFile(path, maxBytes);
}

/**
 * Call this before installing a SIGTERM handler. From then on, the signal could not interrupt a
 * blocking wait for a pipe's writer. If `longFile` is a pipe now, `readLongTextFile` may still read
 * it once, because that function does not block.
 */
export function refuseNewPipes(longFile?: string): void {
  mayWaitForPipes = false;
  if (longFile && attempt(() => !Deno.statSync(longFile).isFile)) pendingPipe = longFile;
}

/**
 * Reads a file or a pipe without stalling the event loop, however long the file or slow the disk.
 */
export async function readLongTextFile(
  path: string,
  maxBytes: number,
  pacer: Pacer,
): Promise<string> {
  const bytes = await fetchWithin(path, maxBytes).catch((cause) =>
    Promise.reject(unreadable(path, cause))
  );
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

async function fetchWithin(path: string, limit: number): Promise<Uint8Array> {
  const { isFile, size } = Deno.statSync(path);
  if (size > limit) throw overLimit(limit);
  if (isFile) return size ? await Deno.readFile(path) : new Uint8Array();
  if (!mayWaitForPipes && path !== pendingPipe) throw notRegular();
  pendingPipe = undefined;
  // A pipe or a device states no size, and may never end.
  const file = await Deno.open(path);
  try {
    const bytes = new Uint8Array(limit + 1);
    let length = 0;
    for (let count; (count = await file.read(bytes.subarray(length)));) length += count;
    if (length > limit) throw overLimit(limit);
    return bytes.subarray(0, length);
  } finally {
    file.close();
  }
}

function readOpened(path: string, maxBytes: number, open: () => Deno.FsFile): string {
  let file: Deno.FsFile | undefined;
  try {
    return decodeText(readAll(file = open(), maxBytes));
  } catch (cause) {
    throw unreadable(path, cause);
  } finally {
    file?.close();
  }
}

function unreadable(path: string, cause: unknown): OperatorError {
  const [reason, fix] = explain(cause);
  return configError(`Cannot read ${path}: ${reason}`, fix, cause);
}

function explain(error: unknown): [reason: string, fix: string] {
  if (error instanceof UnfitFile) return [`it ${error.message}`, error.fix];
  if (error instanceof Deno.errors.NotFound) {
    return ["there is no such file", "Check the path and, in a container, that it is mounted"];
  }
  if (error instanceof Deno.errors.PermissionDenied) {
    return ["permission denied", "Let the user that runs edgeproxy read it"];
  }
  if (error instanceof Deno.errors.IsADirectory) return ["it is a folder", "Name a file in it"];
  return [error instanceof Error ? error.message : String(error), "Check the path and the disk"];
}
