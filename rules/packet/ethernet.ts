/** Encodes and parses Ethernet frames with IPv4 or IPv6 packets. Received frames are untrusted. */
import type { Family } from "../model/mod.ts";

export const EtherType = { ip: 0x0800, arp: 0x0806, vlan: 0x8100, ip6: 0x86dd } as const;
export const ETHERNET_BYTES = 14;
export const BROADCAST = "ff:ff:ff:ff:ff:ff";
/** VRRP and NDP require this TTL or hop limit, which proves that no router forwarded the packet. */
export const LINK_ONLY_HOPS = 255;
/** DSCP CS6, which switches queue ahead of users' traffic. */
const NETWORK_CONTROL = 0xc0;

export type Bytes = readonly number[] | Uint8Array;

export interface Packet {
  readonly family: Family;
  readonly protocol: number;
  readonly source: Bytes;
  readonly destination: Bytes;
  readonly payload: Bytes;
}

export function word(value: number): [number, number] {
  return [value >> 8, value & 0xff];
}

export function wordAt(bytes: Bytes, at: number): number {
  return bytes[at] << 8 | bytes[at + 1];
}

export function macBytes(mac: string): Uint8Array {
  return Uint8Array.fromHex(mac.replaceAll(":", ""));
}

export function macFromBytes(bytes: Uint8Array): string {
  return bytes.toHex().replace(/..(?!$)/g, "$&:");
}

/** The source MAC address. Undefined if the frame is too short, or the source is multicast. */
export function senderOf(frame: Uint8Array): string | undefined {
  const isFromHost = frame.length >= ETHERNET_BYTES && !(frame[6] & 1);
  return isFromHost ? macFromBytes(frame.subarray(6, 12)) : undefined;
}

export function ethernet(from: string, to: string, type: number, body: Bytes): Uint8Array {
  return Uint8Array.of(...macBytes(to), ...macBytes(from), ...word(type), ...body);
}

/**
 * Fills in the payload's checksum at `checksumAt`. Without `to`, the frame goes to the MAC address
 * of the packet's multicast group.
 */
export function encodePacket(
  packet: Packet,
  checksumAt: number,
  { from, to = groupMac(packet.family, packet.destination), trailer = [] }: {
    from: string;
    to?: string;
    trailer?: Bytes;
  },
): Uint8Array {
  const payload = Uint8Array.from(packet.payload);
  payload.set(word(checksumOf(packet)), checksumAt);
  return ethernet(from, to, EtherType[packet.family], [
    ...headerOf(packet),
    ...payload,
    ...trailer,
  ]);
}

/**
 * Accepts only an unfragmented packet from this link with no IP options, which is all that VRRP and
 * NDP send.
 */
export function parsePacket(frame: Uint8Array): Packet & { trailer: Uint8Array } | undefined {
  const type = wordAt(frame, 12);
  const ip = frame.subarray(ETHERNET_BYTES);
  const read = (family: Family, protocol: number, start: number, end: number) => {
    const size = family === "ip" ? 4 : 16;
    return end < start || end > ip.length ? undefined : {
      family,
      protocol,
      source: ip.subarray(start - 2 * size, start - size),
      destination: ip.subarray(start - size, start),
      payload: ip.subarray(start, end),
      trailer: ip.subarray(end),
    };
  };
  if (type === EtherType.ip6 && ip[0] >> 4 === 6 && ip[7] === LINK_ONLY_HOPS) {
    return read("ip6", ip[6], 40, 40 + wordAt(ip, 4));
  }
  const isFragment = wordAt(ip, 6) & 0x3fff;
  const isIpv4 = type === EtherType.ip && ip[0] === 0x45 && ip[8] === LINK_ONLY_HOPS &&
    !isFragment && checksum(ip.subarray(0, 20)) === 0;
  return isIpv4 ? read("ip", ip[9], 20, wordAt(ip, 2)) : undefined;
}

/** The checksum of the payload and the pseudo-header. It is 0 if the payload's own is correct. */
export function checksumOf({ source, destination, protocol, payload }: Packet): number {
  return checksum(source, destination, word(protocol), word(payload.length), payload);
}

/** The Internet checksum (RFC 1071). Only the last part may have an odd length. */
export function checksum(...parts: Bytes[]): number {
  let sum = 0;
  for (const part of parts) for (let at = 0; at < part.length; at += 2) sum += wordAt(part, at);
  while (sum > 0xffff) sum = (sum & 0xffff) + (sum >>> 16);
  return sum ^ 0xffff;
}

function headerOf({ family, protocol, source, destination, payload: { length } }: Packet): Bytes {
  const ends = [...source, ...destination];
  if (family === "ip6") {
    return [
      0x60 | NETWORK_CONTROL >> 4,
      0,
      0,
      0,
      ...word(length),
      protocol,
      LINK_ONLY_HOPS,
      ...ends,
    ];
  }
  const start = [0x45, NETWORK_CONTROL, ...word(20 + length), 0, 0, 0, 0, LINK_ONLY_HOPS, protocol];
  return [...start, ...word(checksum(start, ends)), ...ends];
}

export function groupMac(family: Family, group: Bytes): string {
  const [a, b, c, d] = group.slice(-4);
  return macFromBytes(
    Uint8Array.from(family === "ip" ? [1, 0, 0x5e, b & 0x7f, c, d] : [0x33, 0x33, a, b, c, d]),
  );
}
