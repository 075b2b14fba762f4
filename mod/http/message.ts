/**
 * As much of HTTP/1 as a probe or a scraper speaks. `Deno.serve` can neither cap nor end its
 * connections, and `node:http` takes 6 MB and 100 ms to load.
 */

export const MAX_REQUEST_BYTES = 4096;
/** Room for a question about 128 pods. */
export const MAX_HEAD_BYTES = 16_384;

const REASONS: Readonly<Record<number, string>> = {
  200: "OK",
  400: "Bad Request",
  404: "Not Found",
  413: "Content Too Large",
  431: "Request Header Fields Too Large",
  500: "Internal Server Error",
  503: "Service Unavailable",
};
const REQUEST_LINE = /^([\w-]+) (?:https?:\/\/[^/?\s]*)?(\S*) HTTP\/1\.(\d)\r?\n/i;
const [CR, LF] = [13, 10];
const encoder = new TextEncoder();
const decoder = new TextDecoder();

/** It has no host, so that no answer can depend on one. */
export interface Asked {
  readonly method: string;
  /** The path and the query. */
  readonly target: string;
  /** Absent where it is too long, or in chunks. */
  readonly body?: string;
  /** Whether the connection is fit and wanted for another. */
  readonly goesOn: boolean;
}

/** The request that `bytes` start with, a status to refuse it with, or nothing if more must come. */
export function parseRequest(bytes: Uint8Array): Asked | 400 | 431 | undefined {
  const bodyAt = endOfHead(bytes.subarray(0, MAX_HEAD_BYTES));
  if (!bodyAt) return bytes.length < MAX_HEAD_BYTES ? undefined : 431;
  const head = decoder.decode(bytes.subarray(0, bodyAt)).trimStart();
  const [, method, target, minorVersion] = REQUEST_LINE.exec(head) ?? [];
  const fields = head.toLowerCase().split("\n");
  const field = (name: string): string =>
    fields.filter((each) => each.startsWith(`${name}:`))
      .map((each) => each.slice(name.length + 1).trim()).join();
  const length = field("content-length");
  if (!method || !/^\d*$/.test(length)) return 400;
  if (field("transfer-encoding") || Number(length) > MAX_REQUEST_BYTES) {
    return { method, target, goesOn: false };
  }
  const end = bodyAt + Number(length);
  if (bytes.length < end) return undefined;
  // One that asks again before it has read is answered once, and may then ask anew.
  const goesOn = minorVersion !== "0" && !field("connection").includes("close") &&
    bytes.length === end;
  return { method, target, body: decoder.decode(bytes.subarray(bodyAt, end)), goesOn };
}

function endOfHead(bytes: Uint8Array): number | undefined {
  for (let at = 0; (at = bytes.indexOf(LF, at) + 1);) {
    if (bytes[at] === CR) at++;
    if (bytes[at] === LF) return at + 1;
  }
}

export function encodeHead(
  { status, headers }: Response,
  length: number,
  goesOn: boolean,
): Uint8Array {
  const lines = [
    `HTTP/1.1 ${status} ${REASONS[status] ?? ""}`,
    ...Array.from(headers, ([name, value]) => `${name}: ${value}`),
    `content-length: ${length}`,
    `date: ${new Date().toUTCString()}`,
    ...goesOn ? [] : ["connection: close"],
  ];
  return encoder.encode(`${lines.join("\r\n")}\r\n\r\n`);
}
