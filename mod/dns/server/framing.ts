/** DNS over TCP: each message follows its length, in two bytes (RFC 7766). */
import { wordBytes } from "../../../rules/dns/mod.ts";

/** Resolves to undefined at the end of the stream, or if the message is longer than `maxBytes`. */
export async function readFramed(
  connection: Deno.Conn,
  maxBytes: number,
): Promise<Uint8Array | undefined> {
  const prefix = await readExactly(connection, 2);
  const length = prefix ? prefix[0] << 8 | prefix[1] : Infinity;
  return length <= maxBytes ? await readExactly(connection, length) : undefined;
}

export async function writeFramed(connection: Deno.Conn, message: Uint8Array): Promise<void> {
  const framed = new Uint8Array(2 + message.length);
  framed.set(wordBytes(message.length));
  framed.set(message, 2);
  for (let at = 0; at < framed.length;) at += await connection.write(framed.subarray(at));
}

async function readExactly(connection: Deno.Conn, length: number): Promise<Uint8Array | undefined> {
  const bytes = new Uint8Array(length);
  for (let at = 0; at < length;) {
    const count = await connection.read(bytes.subarray(at));
    if (count === null) return undefined;
    at += count;
  }
  return bytes;
}
