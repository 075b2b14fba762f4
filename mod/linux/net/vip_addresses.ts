/**
 * Announced addresses in the kernel. Each has a lifetime, so it outlasts a restart of the agent,
 * and goes by itself if the agent stays away.
 */
import { addressBytes, addressFromBytes, familyOf } from "../../../rules/model/mod.ts";
import {
  attribute,
  attributes,
  FAMILY_NUMBERS,
  hostUint32,
  hostUint32Bytes,
  Mode,
} from "../../../rules/netlink/message.ts";
import { attempt } from "../../async/mod.ts";
import { SystemError } from "../libc.ts";
import { changeOnce, wholeDump } from "../netlink/rtnetlink.ts";
import { NetlinkSocket } from "../netlink/socket.ts";
import { ADDRESS_HEADER_BYTES, AddressAttr, listAddresses, VIP_METRIC } from "./addresses.ts";

// From linux/rtnetlink.h and linux/if_addr.h.
const [NEW_ADDRESS, DELETE_ADDRESS] = [20, 21];
const [NO_DAD, NO_PREFIX_ROUTE] = [0x2, 0x200];
const [ENODEV, ENXIO, EADDRNOTAVAIL] = [19, 6, 99];

export interface Vip {
  readonly address: string;
  /** Its interface's. */
  readonly index: number;
}

export function listVips(): Vip[] {
  return listAddresses().filter(({ isVip }) => isVip);
}

/** Throws if the interface has the address already. */
export function addVip(lease: Vip, seconds: number): void {
  write([lease], seconds, Mode.CREATE | Mode.EXCLUSIVE);
  if (familyOf(lease.address) === "ip6") addLabel(lease.address);
}

export function renewVips(leases: readonly Vip[], seconds: number): void {
  write(leases, seconds, Mode.CREATE | Mode.REPLACE);
}

export function removeVip(lease: Vip): void {
  try {
    changeOnce(DELETE_ADDRESS, 0, ...naming(lease));
  } catch (error) {
    const isGone = error instanceof SystemError &&
      [ENODEV, ENXIO, EADDRNOTAVAIL].includes(error.errno);
    if (!isGone) throw error;
  }
  if (familyOf(lease.address) === "ip6") removeLabel(lease.address);
}

/** In a subnet of its own and never preferred, so that the node does not send from it. */
function write(leases: readonly Vip[], seconds: number, mode: number): void {
  using socket = new NetlinkSocket("route");
  const lifetimes = new Uint8Array(Uint32Array.of(0, seconds, 0, 0).buffer);
  for (const lease of leases) {
    const flags = NO_PREFIX_ROUTE | (familyOf(lease.address) === "ip6" ? NO_DAD : 0);
    socket.change(
      NEW_ADDRESS,
      mode,
      ...naming(lease),
      attribute(AddressAttr.LIFETIMES, lifetimes),
      attribute(AddressAttr.FLAGS, hostUint32Bytes(flags)),
      attribute(AddressAttr.METRIC, hostUint32Bytes(VIP_METRIC)),
    );
  }
}

function naming({ address, index }: Vip): Uint8Array[] {
  const bytes = Uint8Array.from(addressBytes(address));
  const header = new Uint8Array(ADDRESS_HEADER_BYTES);
  header.set([
    FAMILY_NUMBERS[familyOf(address)],
    bytes.length * 8,
    0,
    0,
    ...hostUint32Bytes(index),
  ]);
  return [header, attribute(AddressAttr.LOCAL, bytes), attribute(AddressAttr.ADDRESS, bytes)];
}

/**
 * IPv6 takes a deprecated source address when the node's own is deprecated too, as it is once the
 * router has been away for long. It then goes by labels (RFC 6724), and ours matches no destination.
 */

// From linux/rtnetlink.h and linux/if_addrlabel.h.
const [NEW_LABEL, DELETE_LABEL, GET_LABELS] = [72, 73, 74];
const LabelAttr = { ADDRESS: 1, LABEL: 2 };
const HEADER_BYTES = 12;

export function addLabel(address: string): void {
  changeOnce(NEW_LABEL, Mode.CREATE | Mode.REPLACE, ...namingLabel(address));
}

/** One that is left does no harm. */
export function removeLabel(address: string): void {
  attempt(() => changeOnce(DELETE_LABEL, 0, ...namingLabel(address)));
}

/** Unlike its address, a label has no lifetime. */
export function labelledAddresses(): string[] {
  // A kernel without IPv6 refuses.
  return attempt(() =>
    wholeDump(
      ({ body }) => {
        const { [LabelAttr.ADDRESS]: bytes, [LabelAttr.LABEL]: label } = attributes(
          body,
          HEADER_BYTES,
        );
        return bytes && label && hostUint32(label) === VIP_METRIC
          ? addressFromBytes(bytes)
          : undefined;
      },
      GET_LABELS,
      header(0),
    )
  ) ?? [];
}

function header(prefixLength: number): Uint8Array {
  const bytes = new Uint8Array(HEADER_BYTES);
  bytes.set([FAMILY_NUMBERS.ip6, 0, prefixLength]);
  return bytes;
}

function namingLabel(address: string): Uint8Array[] {
  return [
    header(128),
    attribute(LabelAttr.ADDRESS, Uint8Array.from(addressBytes(address))),
    attribute(LabelAttr.LABEL, hostUint32Bytes(VIP_METRIC)),
  ];
}
