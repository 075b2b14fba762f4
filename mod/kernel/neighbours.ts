/** The kernel's ARP and NDP caches. */
import { macFromBytes } from "../../rules/lan/packet.ts";
import type { Station } from "../../rules/lan/mod.ts";
import { addressFromBytes } from "../../rules/model/mod.ts";
import { attribute, attributes, hostUint32, hostUint32Bytes } from "../../rules/netlink/message.ts";
import { wholeDump } from "./netlink/rtnetlink.ts";

// From linux/rtnetlink.h and linux/neighbour.h.
const GET_NEIGHBOURS = 30;
const HEADER_BYTES = 12;
const STATE_AT = 8;
const GROUP_OR_BROADCAST = 0x40;
const NeighbourAttr = { ADDRESS: 1, MAC: 2, AGES: 3, INTERFACE: 8 };

/** Those of one interface, the most lately confirmed first. */
export function listNeighbours(index: number): Station[] {
  const request = [
    new Uint8Array(HEADER_BYTES),
    attribute(NeighbourAttr.INTERFACE, hostUint32Bytes(index)),
  ];
  return wholeDump(
    ({ body }) => {
      const {
        [NeighbourAttr.ADDRESS]: address,
        [NeighbourAttr.MAC]: mac,
        [NeighbourAttr.AGES]: ages,
      } = attributes(body, HEADER_BYTES);
      if (!address || !mac || !ages || body[STATE_AT] & GROUP_OR_BROADCAST) return undefined;
      return { address: addressFromBytes(address), mac: macFromBytes(mac), age: hostUint32(ages) };
    },
    GET_NEIGHBOURS,
    ...request,
  ).sort((a, b) => a.age - b.age);
}
