/** Every address of every interface, over rtnetlink. */
import { addressFromBytes } from "../../../rules/model/mod.ts";
import {
  attributes,
  FAMILY_NUMBERS,
  hostUint32,
  type Message,
  text,
} from "../../../rules/netlink/message.ts";
import { wholeDump } from "../netlink/rtnetlink.ts";

// From linux/rtnetlink.h and linux/if_addr.h.
const [NEW_ADDRESS, GET_ADDRESSES] = [20, 22];
export const ADDRESS_HEADER_BYTES = 8;
export const AddressAttr = { ADDRESS: 1, LOCAL: 2, LABEL: 3, LIFETIMES: 6, FLAGS: 8, METRIC: 9 };
export const ADDRESS_GROUPS = 0x10 | 0x100;
const SECONDARY_OR_TEMPORARY = 1;
/**
 * Marks an announced address as ours. It has no route for the metric to affect; labels are IPv4's
 * alone, and the protocol field came only with Linux 5.18.
 */
export const VIP_METRIC = 0xed9e;

export interface InterfaceAddress {
  readonly address: string;
  readonly prefixLength: number;
  readonly index: number;
  readonly lasting: boolean;
  readonly label: string;
  /** It is a Service's, and not the host's. */
  readonly isVip: boolean;
}

export function listAddresses(): InterfaceAddress[] {
  return wholeDump(decodeAddress, GET_ADDRESSES, new Uint8Array(ADDRESS_HEADER_BYTES));
}

export function isLinkLocal(address: string): boolean {
  return /^fe[89ab][0-9a-f]:/.test(address);
}

/** Whether a notification tells only of a lease that was added or renewed. */
export function isRenewal(message: Message): boolean {
  return message.type === NEW_ADDRESS && decodeAddress(message)?.isVip === true;
}

function decodeAddress({ body }: Message): InterfaceAddress | undefined {
  const attrs = attributes(body, ADDRESS_HEADER_BYTES);
  // On a point-to-point link ADDRESS is the peer's.
  const bytes = attrs[AddressAttr.LOCAL] ?? attrs[AddressAttr.ADDRESS];
  const [family, prefixLength, flags] = body;
  if (!bytes || !Object.values(FAMILY_NUMBERS).includes(family)) return undefined;
  const metric = attrs[AddressAttr.METRIC];
  return {
    address: addressFromBytes(bytes),
    prefixLength,
    index: hostUint32(body, 4),
    lasting: !(flags & SECONDARY_OR_TEMPORARY),
    label: text(attrs[AddressAttr.LABEL]),
    isVip: prefixLength === bytes.length * 8 && !!metric && hostUint32(metric) === VIP_METRIC,
  };
}
