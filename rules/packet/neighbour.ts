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
export const NdpOption = { SOURCE_MAC: 1, TARGET_MAC: 2 } as const;
export const NdpFlag = { SOLICITED: 0x40, OVERRIDE: 0x20 } as const;
export const ALL_NODES = "ff02::1";

/** The hardware type (Ethernet), the protocol type (IPv4), and the lengths of their addresses. */
const ARP_HEADER = [...word(1), ...word(EtherType.ip), 6, 4];
const ARP_BYTES = 28;
const NDP_BYTES = 24;
const NDP_CHECKSUM_AT = 2;
const NO_MAC = "00:00:00:00:00:00";
const SOLICITED_NODES = "ff02::1:ff00:0";

/** A host on the link: its MAC address, and one of its IP addresses. */
export interface Station {
  readonly mac: string;
  readonly address: string;
}

export interface Solicitation {
  readonly from: Station;
  readonly target: string;
}

/** A claim says that its sender has the target address. Any other message asks who has it. */
interface Message {
  readonly isClaim: boolean;
  readonly sender: string;
  readonly target: string;
}

/**
 * An ARP request or a neighbour solicitation for `address`, sent by unicast if `to` is given.
 * Unlike RFC 5227's probe, it has `from` as its sender address and not all zeroes.
 */
export function encodeSolicitation(from: Station, address: string, to?: string): Uint8Array {
  const target = addressBytes(address);
  if (familyOf(address) === "ip") return arp(Arp.REQUEST, from, { mac: NO_MAC, address }, to);
  const body = [Ndp.SOLICITATION, 0, 0, 0, 0, 0, 0, 0, ...target, NdpOption.SOURCE_MAC];
  return ndp(from, to ? target : addressBytes(solicitedNodeGroup(address)), body, to);
}

/** The multicast group to which solicitations for an IPv6 address are sent. */
export function solicitedNodeGroup(address: string): string {
  const prefix = addressBytes(SOLICITED_NODES).slice(0, 13);
  return addressFromBytes([...prefix, ...addressBytes(address).slice(13)]);
}

/** A gratuitous ARP or an unsolicited neighbour advertisement, which updates neighbour caches. */
export function encodeGratuitous(from: Station, address: string, to?: string): Uint8Array {
  return familyOf(address) === "ip"
    ? arp(Arp.REQUEST, { mac: from.mac, address }, { mac: NO_MAC, address }, to)
    : ndp(from, addressBytes(ALL_NODES), advertisementOf(address, NdpFlag.OVERRIDE), to);
}

/** The ARP reply or neighbour advertisement with which the host at `mac` answers a solicitation. */
export function encodeAnswer(mac: string, { from, target }: Solicitation): Uint8Array {
  const own = { mac, address: target };
  if (familyOf(target) === "ip") return arp(Arp.REPLY, own, from, from.mac);
  if (from.address === "::") return encodeGratuitous(own, target);
  const body = advertisementOf(target, NdpFlag.OVERRIDE | NdpFlag.SOLICITED);
  return ndp(own, addressBytes(from.address), body, from.mac);
}

/** Parses an ARP request or a neighbour solicitation. */
export function parseSolicitation(frame: Uint8Array): Solicitation | undefined {
  const [mac, message] = [senderOf(frame), parseMessage(frame)];
  if (!mac || !message || message.isClaim) return undefined;
  return { from: { mac, address: message.sender }, target: message.target };
}

/**
 * Parses an ARP reply, a gratuitous ARP or a neighbour advertisement, and returns the host that
 * sent it with the address that it says it has.
 */
export function parseClaim(frame: Uint8Array): Station | undefined {
  const [mac, message] = [senderOf(frame), parseMessage(frame)];
  return mac && message?.isClaim ? { mac, address: message.target } : undefined;
}

function parseMessage(frame: Uint8Array): Message | undefined {
  return wordAt(frame, 12) === EtherType.arp ? parseArp(frame) : parseNdp(frame);
}

function parseArp(frame: Uint8Array): Message | undefined {
  const arp = frame.subarray(ETHERNET_BYTES);
  if (arp.length < ARP_BYTES || ARP_HEADER.some((byte, i) => arp[i] !== byte)) return undefined;
  const [sender, target] = [14, 24].map((at) => addressFromBytes(arp.subarray(at, at + 4)));
  const operation = wordAt(arp, 6);
  if (operation === Arp.REPLY) return { isClaim: true, sender, target: sender };
  return operation === Arp.REQUEST ? { isClaim: sender === target, sender, target } : undefined;
}

function parseNdp(frame: Uint8Array): Message | undefined {
  const packet = parsePacket(frame);
  if (packet?.family !== "ip6" || packet.protocol !== ICMPV6) return undefined;
  const { payload, source } = packet;
  const [type, code] = payload;
  const isValid = payload.length >= NDP_BYTES && code === 0 && checksumOf(packet) === 0 &&
    (type === Ndp.ADVERTISEMENT || type === Ndp.SOLICITATION);
  if (!isValid) return undefined;
  const [sender, target] = [source, payload.slice(8, NDP_BYTES)].map(addressFromBytes);
  return { isClaim: type === Ndp.ADVERTISEMENT, sender, target };
}

function arp(operation: number, sender: Station, target: Station, to = BROADCAST): Uint8Array {
  const ends = [sender, target].flatMap((
    { mac, address },
  ) => [...macBytes(mac), ...addressBytes(address)]);
  return ethernet(sender.mac, to, EtherType.arp, [...ARP_HEADER, ...word(operation), ...ends]);
}

function advertisementOf(target: string, flags: number): Bytes {
  return [
    Ndp.ADVERTISEMENT,
    0,
    0,
    0,
    flags,
    0,
    0,
    0,
    ...addressBytes(target),
    NdpOption.TARGET_MAC,
  ];
}

/** `body` must end with the type of the link-layer address option, which this completes. */
function ndp({ mac, address }: Station, destination: Bytes, body: Bytes, to?: string): Uint8Array {
  const [source, payload] = [addressBytes(address), [...body, 1, ...macBytes(mac)]];
  const packet = { family: "ip6", protocol: ICMPV6, source, destination, payload } as const;
  return encodePacket(packet, NDP_CHECKSUM_AT, { from: mac, to });
}
