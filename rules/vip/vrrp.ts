/** Encodes and parses VRRP advertisements (RFC 9568, which replaces RFC 5798). */
import { addressBytes, addressFromBytes, type Family, familyOf } from "../model/mod.ts";
import {
  checksum,
  checksumOf,
  encodePacket,
  parsePacket,
  senderOf,
  word,
  wordAt,
} from "../packet/ethernet.ts";
import type { Station } from "../packet/neighbour.ts";

export const VRRP_PROTOCOL = 112;
export const VRRP_GROUPS: Readonly<Record<Family, string>> = { ip: "224.0.0.18", ip6: "ff02::12" };
/** The priority with which an active node says that it has released a VIP. */
export const RESIGNED = 0;
/** This many addresses, followed by the longest node name, fit in IPv6's minimum MTU. */
export const ADDRESSES_PER_ADVERT = 56;

const HEADER_BYTES = 8;
const CHECKSUM_AT = 6;
const VersionAndType = { V2: 0x21, V3: 0x31 };
/**
 * VRRP has no field for a node's name, and an offline node could not look one up. So the name
 * follows the IP packet in the frame, where other receivers take it for Ethernet padding.
 */
const NAME_TAG = "edgeproxy=";
const NAMED = new RegExp(`^${NAME_TAG}([-a-z0-9.]{1,253})$`);
const [encoder, decoder] = [new TextEncoder(), new TextDecoder()];

export interface Advert {
  readonly mac: string;
  /** The sender's own address. */
  readonly source: string;
  readonly node?: string;
  readonly routerId: number;
  readonly priority: number;
  readonly intervalMs: number;
  /** All are of the source's family. In IPv6 the first is link-local, as the RFC requires. */
  readonly addresses: readonly string[];
}

/** Without `to`, the advertisement goes to VRRP's multicast group. */
export function encodeAdvert(advert: Advert, to?: Station): Uint8Array {
  const { mac, source, node = "", routerId, priority, intervalMs, addresses } = advert;
  const family = familyOf(source);
  const header = [
    VersionAndType.V3,
    routerId,
    priority,
    addresses.length,
    ...word(intervalMs / 10),
  ];
  const packet = {
    family,
    protocol: VRRP_PROTOCOL,
    source: addressBytes(source),
    destination: addressBytes(to?.address ?? VRRP_GROUPS[family]),
    payload: [...header, ...word(0), ...addresses.flatMap(addressBytes)],
  };
  const trailer = NAMED.test(NAME_TAG + node) ? encoder.encode(NAME_TAG + node) : [];
  return encodePacket(packet, CHECKSUM_AT, { from: mac, to: to?.mac, trailer });
}

/**
 * A version 2 advertisement is returned with no addresses. Only its router ID matters to us, and
 * CARP, which shares its protocol number and version, lays the rest out differently.
 */
export function parseAdvert(frame: Uint8Array): Advert | undefined {
  const [mac, packet] = [senderOf(frame), parsePacket(frame)];
  if (!mac || packet?.protocol !== VRRP_PROTOCOL) return undefined;
  const { family, source, payload, trailer } = packet;
  const [version, routerId, priority, count] = payload;
  const isV3 = version === VersionAndType.V3;
  if (payload.length < HEADER_BYTES || !isV3 && version !== VersionAndType.V2) return undefined;
  if (isV3 && payload.length < HEADER_BYTES + count * source.length) return undefined;
  // Implementations differ on whether IPv4's checksum covers a pseudo-header.
  if (checksumOf(packet) && (family === "ip6" || checksum(payload))) return undefined;

  const addressAt = (at: number): string => addressFromBytes(payload.slice(at, at + source.length));
  return {
    mac,
    source: addressFromBytes(source),
    node: NAMED.exec(decoder.decode(trailer))?.[1],
    routerId,
    priority,
    intervalMs: isV3 ? (wordAt(payload, 4) & 0xfff) * 10 : payload[5] * 1000,
    addresses: Array.from(
      { length: isV3 ? count : 0 },
      (_, i) => addressAt(HEADER_BYTES + i * source.length),
    ),
  };
}
