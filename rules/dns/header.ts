/** The header of a DNS message, which is all that a probe or a forwarder has to read. */

export const HEADER_BYTES = 12;

/** The flags in the second word of a message's header (RFC 1035, section 4.1.1). */
export const Flag = {
  RESPONSE: 0x8000,
  OPCODE: 0x7800,
  AUTHORITATIVE: 0x400,
  TRUNCATED: 0x200,
  RECURSION_DESIRED: 0x100,
  RECURSION_AVAILABLE: 0x80,
  CHECKING_DISABLED: 0x10,
  RCODE: 0xf,
} as const;

export const Rcode = {
  NOERROR: 0,
  FORMERR: 1,
  SERVFAIL: 2,
  NXDOMAIN: 3,
  NOTIMP: 4,
  REFUSED: 5,
  BADVERS: 16,
} as const;

export interface Header {
  readonly id: number;
  readonly flags: number;
  /** The number of entries in each of the four sections. */
  readonly counts: readonly [questions: number, answers: number, ...others: number[]];
}

/** Returns undefined if the message is too short to have a header. */
export function headerOf(message: Uint8Array): Header | undefined {
  if (message.length < HEADER_BYTES) return undefined;
  const word = (i: number): number => message[2 * i] << 8 | message[2 * i + 1];
  return { id: word(0), flags: word(1), counts: [word(2), word(3), word(4), word(5)] };
}

export function headerBytes({ id, flags, counts }: Header): number[] {
  const bytes: number[] = [];
  for (const word of [id, flags, ...counts]) bytes.push(word >> 8, word & 255);
  return bytes;
}

export function wordBytes(word: number): number[] {
  return [word >> 8, word & 255];
}
