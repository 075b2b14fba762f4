/**
 * Adds VIPs to interfaces, and removes them. Each has a lifetime (`valid_lft`), so it survives a
 * restart of the agent, but the kernel removes it if the agent stays down.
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
import { Errno, SystemError } from "../libc.ts";
import { changeOnce, wholeDump } from "../netlink/rtnetlink.ts";
import { NetlinkSocket } from "../netlink/socket.ts";
import { IFA, IFA_F, IFADDRMSG_BYTES, listAddresses, RTM, VIP_METRIC } from "./addresses.ts";

// From linux/rtnetlink.h and linux/if_addrlabel.h.
const [RTM_NEWADDRLABEL, RTM_DELADDRLABEL, RTM_GETADDRLABEL] = [72, 73, 74];
const IFAL = { ADDRESS: 1, LABEL: 2 };
const IFADDRLBLMSG_BYTES = 12;

/** Deleting an address gives one of these if the address, or its interface, has already gone. */
const ALREADY_GONE: readonly number[] = [Errno.ENODEV, Errno.ENXIO, Errno.EADDRNOTAVAIL];

export interface Vip {
  readonly address: string;
  /** The index of the interface that has the address. */
  readonly index: number;
}

export function listVips(): Vip[] {
  return listAddresses().filter(({ isVip }) => isVip);
}

/** Throws if the interface has the address already. */
export function addVip(vip: Vip, seconds: number): void {
  write([vip], seconds, Mode.CREATE | Mode.EXCLUSIVE);
  if (familyOf(vip.address) === "ip6") addLabel(vip.address);
}

export function renewVips(vips: readonly Vip[], seconds: number): void {
  write(vips, seconds, Mode.CREATE | Mode.REPLACE);
}

export function removeVip(vip: Vip): void {
  try {
    changeOnce(RTM.DELADDR, 0, ...encodeAddress(vip));
  } catch (error) {
    if (!(error instanceof SystemError && ALREADY_GONE.includes(error.errno))) throw error;
  }
  if (familyOf(vip.address) === "ip6") removeLabel(vip.address);
}

/**
 * Each VIP is a /32 or /128 with a `preferred_lft` of zero, so that the node does not choose it as
 * a source address.
 */
function write(vips: readonly Vip[], seconds: number, mode: number): void {
  using socket = new NetlinkSocket("route");
  const lifetimes = new Uint8Array(Uint32Array.of(0, seconds, 0, 0).buffer);
  for (const vip of vips) {
    const flags = IFA_F.NOPREFIXROUTE | (familyOf(vip.address) === "ip6" ? IFA_F.NODAD : 0);
    socket.change(
      RTM.NEWADDR,
      mode,
      ...encodeAddress(vip),
      attribute(IFA.CACHEINFO, lifetimes),
      attribute(IFA.FLAGS, hostUint32Bytes(flags)),
      attribute(IFA.RT_PRIORITY, hostUint32Bytes(VIP_METRIC)),
    );
  }
}

function encodeAddress({ address, index }: Vip): Uint8Array[] {
  const bytes = Uint8Array.from(addressBytes(address));
  const header = new Uint8Array(IFADDRMSG_BYTES);
  header.set([
    FAMILY_NUMBERS[familyOf(address)],
    bytes.length * 8,
    0,
    0,
    ...hostUint32Bytes(index),
  ]);
  return [header, attribute(IFA.LOCAL, bytes), attribute(IFA.ADDRESS, bytes)];
}

/**
 * Gives an IPv6 VIP an address label that matches no destination. The kernel may choose a
 * deprecated source address when the node's own is deprecated too, as it is once the router has
 * been away for long. It then chooses by label (RFC 6724), and so passes over the VIP.
 */
function addLabel(address: string): void {
  changeOnce(RTM_NEWADDRLABEL, Mode.CREATE | Mode.REPLACE, ...encodeLabel(address));
}

/** Errors are ignored, since a label that is left behind does no harm. */
export function removeLabel(address: string): void {
  attempt(() => changeOnce(RTM_DELADDRLABEL, 0, ...encodeLabel(address)));
}

/**
 * Lists the addresses that have edgeproxy's label. A label has no lifetime, so it can outlast its
 * VIP.
 */
export function labelledAddresses(): string[] {
  // A kernel without IPv6 refuses the dump.
  return attempt(() =>
    wholeDump(
      ({ body }) => {
        const { [IFAL.ADDRESS]: bytes, [IFAL.LABEL]: label } = attributes(
          body,
          IFADDRLBLMSG_BYTES,
        );
        return bytes && label && hostUint32(label) === VIP_METRIC
          ? addressFromBytes(bytes)
          : undefined;
      },
      RTM_GETADDRLABEL,
      labelHeader(0),
    )
  ) ?? [];
}

function labelHeader(prefixLength: number): Uint8Array {
  const bytes = new Uint8Array(IFADDRLBLMSG_BYTES);
  bytes.set([FAMILY_NUMBERS.ip6, 0, prefixLength]);
  return bytes;
}

function encodeLabel(address: string): Uint8Array[] {
  return [
    labelHeader(128),
    attribute(IFAL.ADDRESS, Uint8Array.from(addressBytes(address))),
    attribute(IFAL.LABEL, hostUint32Bytes(VIP_METRIC)),
  ];
}
