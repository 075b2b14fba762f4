/** Lists the addresses of every interface, over rtnetlink. */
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
export const RTM = { DELADDR: 21, GETADDR: 22 };
const RTMGRP = { IPV4_IFADDR: 0x10, IPV6_IFADDR: 0x100 };
export const IFA = { ADDRESS: 1, LOCAL: 2, LABEL: 3, RT_PRIORITY: 9 };
/** For IPv6, the bit of SECONDARY means TEMPORARY. */
const IFA_F = { SECONDARY: 1 };
const IFADDRMSG_BYTES = 8;

export const ADDRESS_GROUPS = RTMGRP.IPV4_IFADDR | RTMGRP.IPV6_IFADDR;
/** This metric marks a VIP that an earlier release left on an interface: see vip_addresses.ts. */
export const VIP_METRIC = 0xed9e;

export interface InterfaceAddress {
  readonly address: string;
  readonly prefixLength: number;
  readonly index: number;
  /** False for a secondary IPv4 address and for a temporary IPv6 address. */
  readonly lasting: boolean;
  readonly label: string;
  /** Whether the address has that metric. If not, it is the host's own. */
  readonly isVip: boolean;
}

export function listAddresses(): InterfaceAddress[] {
  return wholeDump(decodeAddress, RTM.GETADDR, new Uint8Array(IFADDRMSG_BYTES));
}

export function isLinkLocal(address: string): boolean {
  return /^fe[89ab][0-9a-f]:/.test(address);
}

function decodeAddress({ body }: Message): InterfaceAddress | undefined {
  const attrs = attributes(body, IFADDRMSG_BYTES);
  // On a point-to-point link, IFA_ADDRESS is the address of the other end.
  const bytes = attrs[IFA.LOCAL] ?? attrs[IFA.ADDRESS];
  const [family, prefixLength, flags] = body;
  if (!bytes || !Object.values(FAMILY_NUMBERS).includes(family)) return undefined;
  const metric = attrs[IFA.RT_PRIORITY];
  return {
    address: addressFromBytes(bytes),
    prefixLength,
    index: hostUint32(body, 4),
    lasting: !(flags & IFA_F.SECONDARY),
    label: text(attrs[IFA.LABEL]),
    isVip: prefixLength === bytes.length * 8 && !!metric && hostUint32(metric) === VIP_METRIC,
  };
}
