/**
 * Parses and encodes the little of HTTP/1 that a health check or a scraper uses. `Deno.serve` can
 * neither limit nor close its connections, and `node:http` takes 6 MB and 100 ms to load.
 */

export const MAX_REQUEST_BYTES = 4096;
/** This is enough for a peer's request about 128 pods. */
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

/** The Host header is left out, so that no response can depend on it. */
export interface ParsedRequest {
  readonly method: string;
  /** The path and the query. */
  readonly target: string;
  /** Absent if the body is too long, or is chunked. */
  readonly body?: string;
  /** Whether the connection can be reused for another request, and the client wants that. */
  readonly keepAlive: boolean;
}

/** Returns the request, a status code to refuse it with, or undefined if it is incomplete. */
export function parseRequest(bytes: Uint8Array): ParsedRequest | 400 | 431 | undefined {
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
    return { method, target, keepAlive: false };
  }
  const end = bodyAt + Number(length);
  if (bytes.length < end) return undefined;
  // Pipelining is not supported. Such a client gets one response, and must then reconnect.
  const keepAlive = minorVersion !== "0" && !field("connection").includes("close") &&
    bytes.length === end;
  return { method, target, body: decoder.decode(bytes.subarray(bodyAt, end)), keepAlive };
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
  keepAlive: boolean,
): Uint8Array {
  const lines = [
    `HTTP/1.1 ${status} ${REASONS[status] ?? ""}`,
    ...Array.from(headers, ([name, value]) => `${name}: ${value}`),
    `content-length: ${length}`,
    `date: ${new Date().toUTCString()}`,
    ...keepAlive ? [] : ["connection: close"],
  ];
  return encoder.encode(`${lines.join("\r\n")}\r\n\r\n`);
}
