/** Turns an HTTP error response, or a watch's ERROR event, into an error. */
import { attempt } from "../async/mod.ts";
import { ConnectionError, RENEW_CREDENTIALS, StatusError } from "./failure.ts";
import { parseJson } from "./json.ts";
import { MAGIC_BYTES, PROTOBUF, Reader, STATUS_ENVELOPE } from "./protobuf.ts";
import type { Incoming } from "./transport/transport.ts";

const MAX_STATUS_BYTES = 16 * 1024;
const MAX_QUOTED_CHARS = 300;
const MAX_RETRY_AFTER_SECONDS = 120;

/** The fields of the API's `Status` that are used. */
export interface ApiStatus {
  readonly code?: number;
  readonly message?: string;
  readonly details?: { readonly retryAfterSeconds?: number };
}

export async function refusalOf(what: string, answer: Incoming, server: string): Promise<Error> {
  const bytes: number[] = [];
  await answer.read((chunk) => bytes.push(...chunk.subarray(0, MAX_STATUS_BYTES - bytes.length)));
  if (answer.status === 401) {
    const refused = `The API server ${server} refused the credentials (401 Unauthorized)`;
    return new ConnectionError("refused", refused, RENEW_CREDENTIALS);
  }
  const header = answer.header("retry-after") ?? "";
  const retryAfterSeconds = Number(header) || (Date.parse(header) - Date.now()) / 1000;
  return statusError(what, {
    code: answer.status,
    message: reasonOf(Uint8Array.from(bytes), answer.header("content-type")),
    details: { retryAfterSeconds },
  });
}

export function statusError(what: string, { code, message, details }: ApiStatus): StatusError {
  const asked = Math.max(Number(details?.retryAfterSeconds) || 0, 0);
  const detail = String(message || "no reason given").trim().slice(0, MAX_QUOTED_CHARS);
  const retryAfterMs = Math.min(asked, MAX_RETRY_AFTER_SECONDS) * 1000;
  return new StatusError(what, Number(code) || 500, detail, retryAfterMs);
}

function reasonOf(bytes: Uint8Array, contentType: string | undefined): string | undefined {
  if (!contentType?.startsWith(PROTOBUF)) {
    const text = new TextDecoder().decode(bytes);
    return (parseJson(text) as ApiStatus | undefined)?.message ?? text;
  }
  const decode = (): unknown => new Reader().whole(bytes, STATUS_ENVELOPE, MAGIC_BYTES).status;
  return (attempt(decode) as ApiStatus | undefined)?.message;
}
