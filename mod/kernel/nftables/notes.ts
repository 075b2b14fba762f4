/** User data: what libnftables leaves on an object for its own use. The kernel only keeps it. */
import { hostUint32 } from "../netlink/message.ts";
import { isAtLeast } from "../version.ts";

// From libnftnl's udata.h and libnftables' expression.h.
const TYPEOF_NOTES = [3, 4];
const EXPRESSION_KIND = 0;
const PLAIN_VALUE = 4;

/** Each note is a byte of type, a byte of length, and its value. */
export function noteIn(data: Uint8Array | undefined, type: number): Uint8Array | undefined {
  for (let at = 0; data && at + 2 <= data.length; at += 2 + data[at + 1]) {
    if (data[at] === type) return data.subarray(at + 2, at + 2 + data[at + 1]);
  }
}

/** Whether a set's key or value is noted as "typeof" a plain value, which no older library wrote. */
export function hasPlainTypeof(data: Uint8Array | undefined): boolean {
  return TYPEOF_NOTES.some((type) => {
    const kind = noteIn(noteIn(data, type), EXPRESSION_KIND);
    return kind?.length === 4 && hostUint32(kind) === PLAIN_VALUE;
  });
}

/** Whether a library is known to outlive such a note. */
export function readsNewerSets(version: string): boolean {
  return isAtLeast(version, "1.1.2") || /^1\.0\.6\.[1-9]/.test(version);
}
