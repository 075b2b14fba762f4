/** User data: the type-length-value notes that nft stores on an object, and the kernel ignores. */
import { text } from "../../netlink/message.ts";

const COMMENT = 0;
const encoder = new TextEncoder();

export function note(type: number, value: ArrayLike<number> & Iterable<number>): number[] {
  return [type, value.length, ...value];
}

export function commentNote(comment: string): number[] {
  return note(COMMENT, encoder.encode(`${comment}\0`));
}

/** Returns a rule's comment, or an empty string if it has none. */
export function commentIn(userdata: Uint8Array = new Uint8Array()): string {
  for (let at = 0; at + 2 <= userdata.length; at += 2 + userdata[at + 1]) {
    if (userdata[at] === COMMENT) return text(userdata.subarray(at + 2, at + 2 + userdata[at + 1]));
  }
  return "";
}
