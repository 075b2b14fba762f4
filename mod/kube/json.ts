/** Reads JSON that may be malformed or too large. */
import { attempt } from "../async/mod.ts";
import { BodyError } from "./failure.ts";

const MAX_TEXT_CHARS = 256 * 1024 * 1024;

/** Collects a response body that is one JSON value. */
export class JsonBody {
  readonly #decoder = new TextDecoder();
  text = "";

  push(bytes: Uint8Array): void {
    this.text += this.#decoder.decode(bytes, { stream: true });
    if (this.text.length > MAX_TEXT_CHARS) {
      throw new BodyError("A response from the API server is over the limit of 256 MiB");
    }
  }

  get value(): unknown {
    return parseJson(this.text);
  }
}

/** Returns undefined for invalid JSON. The parser's error could quote a secret. */
export function parseJson(text: string): unknown {
  return attempt(() => JSON.parse(text));
}
