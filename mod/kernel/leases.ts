/**
 * Announced addresses in the kernel. Each has a lifetime, so it outlasts a restart of the agent,
 * and goes by itself if the agent stays away.
 */
import { addressBytes, familyOf } from "../../rules/model/mod.ts";
import { attribute, FAMILY_NUMBERS, hostUint32Bytes, Mode } from "../../rules/netlink/message.ts";
import { addLabel, removeLabel } from "./address_labels.ts";
import { ADDRESS_HEADER_BYTES, AddressAttr, LEASE_METRIC } from "./interface_addresses.ts";
import { listAddresses } from "./interface_addresses.ts";
import { SystemError } from "./libc.ts";
import { changeOnce } from "./netlink/rtnetlink.ts";
import { NetlinkSocket } from "./netlink/socket.ts";

// From linux/rtnetlink.h and linux/if_addr.h.
const [NEW_ADDRESS, DELETE_ADDRESS] = [20, 21];
const [NO_DAD, NO_PREFIX_ROUTE] = [0x2, 0x200];
const [ENODEV, ENXIO, EADDRNOTAVAIL] = [19, 6, 99];

export interface Lease {
  readonly address: string;
  /** Its interface's. */
  readonly index: number;
}

export function listLeases(): Lease[] {
  return listAddresses().filter(({ isLease }) => isLease);
}

/** Throws if the interface has the address already. */
export function addLease(lease: Lease, seconds: number): void {
  write([lease], seconds, Mode.CREATE | Mode.EXCLUSIVE);
  if (familyOf(lease.address) === "ip6") addLabel(lease.address);
}

export function renewLeases(leases: readonly Lease[], seconds: number): void {
  write(leases, seconds, Mode.CREATE | Mode.REPLACE);
}

export function removeLease(lease: Lease): void {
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
function write(leases: readonly Lease[], seconds: number, mode: number): void {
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
      attribute(AddressAttr.METRIC, hostUint32Bytes(LEASE_METRIC)),
    );
  }
}

function naming({ address, index }: Lease): Uint8Array[] {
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
