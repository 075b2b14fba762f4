/** Encodes and parses the ARP (RFC 5227) and NDP (RFC 4861) messages that probe and announce. */
import { addressBytes, addressFromBytes, familyOf } from "../model/mod.ts";
import {
  BROADCAST,
  type Bytes,
  checksumOf,
  encodePacket,
  ethernet,
  ETHERNET_BYTES,
  EtherType,
  macBytes,
  parsePacket,
  senderOf,
  word,
  wordAt,
} from "./ethernet.ts";

export const ICMPV6 = 58;
export const Ndp = { SOLICITATION: 135, ADVERTISEMENT: 136 } as const;
export const Arp = { REQUEST: 1, REPLY: 2 } as const;

/** The hardware type (Ethernet), the protocol type (IPv4), and the lengths of their addresses. */
const ARP_HEADER = [...word(1), ...word(EtherType.ip), 6, 4];
const ARP_BYTES = 28;
const NDP_BYTES = 24;
const NDP_CHECKSUM_AT = 2;
const NdpOption = { SOURCE_MAC: 1, TARGET_MAC: 2 };
const OVERRIDE = 0x20;
const ALL_NODES = "ff02::1";
const SOLICITED_NODES = "ff02::1:ff00:0";

/** A host on the link: its MAC address, and one of its IP addresses. */
export interface Station {
  readonly mac: string;
  readonly address: string;
}

/**
 * An ARP request or a neighbour solicitation for `address`, sent by unicast if `to` is given.
 * Unlike RFC 5227's probe, it has `from` as its sender address and not all zeroes.
 */
export function encodeSolicitation(from: Station, address: string, to?: string): Uint8Array {
  const target = addressBytes(address);
  if (familyOf(address) === "ip") return arpRequest(from, target, to);
  const group = [...addressBytes(SOLICITED_NODES).slice(0, 13), ...target.slice(13)];
  const body = [Ndp.SOLICITATION, 0, 0, 0, 0, 0, 0, 0, ...target, NdpOption.SOURCE_MAC];
  return ndp(from, to ? target : group, body, to);
}

/** A gratuitous ARP or an unsolicited neighbour advertisement, which updates neighbour caches. */
export function encodeGratuitous(from: Station, address: string, to?: string): Uint8Array {
  const target = addressBytes(address);
  if (familyOf(address) === "ip") return arpRequest({ mac: from.mac, address }, target, to);
  const body = [Ndp.ADVERTISEMENT, 0, 0, 0, OVERRIDE, 0, 0, 0, ...target, NdpOption.TARGET_MAC];
  return ndp(from, addressBytes(ALL_NODES), body, to);
}

/**
 * Parses an ARP reply, a gratuitous ARP or a neighbour advertisement, and returns the host that
 * sent it with the address that it says it has.
 */
export function parseClaim(frame: Uint8Array): Station | undefined {
  const mac = senderOf(frame);
  const address = wordAt(frame, 12) === EtherType.arp ? claimedByArp(frame) : claimedByNdp(frame);
  return mac && address ? { mac, address } : undefined;
}

function claimedByArp(frame: Uint8Array): string | undefined {
  const arp = frame.subarray(ETHERNET_BYTES);
  if (arp.length < ARP_BYTES || ARP_HEADER.some((byte, i) => arp[i] !== byte)) return undefined;
  const [sender, target] = [14, 24].map((at) => addressFromBytes(arp.subarray(at, at + 4)));
  const operation = wordAt(arp, 6);
  const isClaim = operation === Arp.REPLY || operation === Arp.REQUEST && sender === target;
  return isClaim ? sender : undefined;
}

function claimedByNdp(frame: Uint8Array): string | undefined {
  const packet = parsePacket(frame);
  if (packet?.family !== "ip6" || packet.protocol !== ICMPV6) return undefined;
  const { payload } = packet;
  const isValid = payload.length >= NDP_BYTES && payload[0] === Ndp.ADVERTISEMENT &&
    payload[1] === 0 && checksumOf(packet) === 0;
  return isValid ? addressFromBytes(payload.slice(8, NDP_BYTES)) : undefined;
}

function arpRequest({ mac, address }: Station, target: Bytes, to = BROADCAST): Uint8Array {
  const sender = [...macBytes(mac), ...addressBytes(address)];
  const body = [...ARP_HEADER, ...word(Arp.REQUEST), ...sender, ...new Uint8Array(6), ...target];
  return ethernet(mac, to, EtherType.arp, body);
}

/** `body` must end with the type of the link-layer address option, which this completes. */
function ndp({ mac, address }: Station, destination: Bytes, body: Bytes, to?: string): Uint8Array {
  const [source, payload] = [addressBytes(address), [...body, 1, ...macBytes(mac)]];
  const packet = { family: "ip6", protocol: ICMPV6, source, destination, payload } as const;
  return encodePacket(packet, NDP_CHECKSUM_AT, { from: mac, to });
}
