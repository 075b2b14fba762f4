/** Parses IP addresses and CIDRs as Kubernetes does, and gives each one canonical spelling. */
import ipaddr from "ipaddr.js";
import type { Family } from "./objects.ts";

const OCTET = "(?:25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)";
const CANONICAL_IPV4 = new RegExp(`^${OCTET}(?:\\.${OCTET}){3}$`);
const DOTTED_TAIL = /(?<=^|:)\d+\.\d+\.\d+\.\d+$/;
const [DOT, SLASH, ZERO] = [0x2e, 0x2f, 0x30];

export const LOOPBACK: Readonly<Record<Family, string>> = { ip: "127.0.0.1", ip6: "::1" };

/** Caches the parsed CIDRs, because every endpoint is tested against the node's pod CIDRs. */
const rangeTests = new WeakMap<readonly string[], ReturnType<typeof rangeTest>[]>();

export function familyOf(addressOrCidr: string): Family {
  return addressOrCidr.includes(":") ? "ip6" : "ip";
}

export function inFamily(family: Family, addressesOrCidrs: readonly string[] = []): string[] {
  return addressesOrCidrs.filter((each) => familyOf(each) === family);
}

/** Returns the canonical form, or undefined if the text is not an IP address. */
export function parseAddress(text: string): string | undefined {
  if (CANONICAL_IPV4.test(text)) return text;
  // Kubernetes reads 010 as ten; ipaddr.js and C libraries would read eight.
  const decimal = text.trim().replace(DOTTED_TAIL, (tail) => tail.split(".").map(Number).join("."));
  if (CANONICAL_IPV4.test(decimal)) return decimal;
  if (!/^[0-9a-f:.]+$/i.test(decimal) || !ipaddr.IPv6.isValid(decimal)) return undefined;
  return ipaddr.process(decimal).toString();
}

/** Returns the canonical form with host bits cleared, or undefined if the text is not a CIDR. */
export function parseCidr(text: string): string | undefined {
  const [, host, digits] = /^([^/]+)\/(\d+)$/.exec(text.trim()) ?? [];
  const address = host && parseAddress(host);
  if (!address) return undefined;
  const bytes = addressBytes(address);
  const mappedPrefix = familyOf(host) === familyOf(address) ? 0 : 96;
  const length = Number(digits) - mappedPrefix;
  if (length < 0 || length > bytes.length * 8) return undefined;
  const network = bytes.map((byte, i) => byte & netmaskByte(length, i));
  return `${addressFromBytes(network)}/${length}`;
}

/** Returns byte `index` of the netmask for a prefix of this length. */
export function netmaskByte(length: number, index: number): number {
  return 0xff00 >> Math.min(8, Math.max(0, length - 8 * index)) & 0xff;
}

export function splitCidr(cidr: string): { address: string; length: number } {
  const [address, length] = cidr.split("/");
  return { address, length: Number(length) };
}

/** Returns the first and the last address of a canonical CIDR. */
export function edgesOf(cidr: string): [first: string, last: string] {
  const kind = familyOf(cidr) === "ip" ? ipaddr.IPv4 : ipaddr.IPv6;
  return [splitCidr(cidr).address, kind.broadcastAddressFromCIDR(cidr).toString()];
}

export function cidrContains(cidr: string, address: string): boolean {
  return rangeTest(cidr)(address);
}

function rangeTest(cidr: string): (address: string) => boolean {
  if (familyOf(cidr) === "ip6") {
    const range = ipaddr.parseCIDR(cidr);
    return (address) => familyOf(address) === "ip6" && ipaddr.parse(address).match(range);
  }
  // This test runs for every endpoint. With ipaddr.js it would take a tenth of a full load's time.
  const [network, { length }] = [ipv4Number(cidr), splitCidr(cidr)];
  const mask = length && -1 << 32 - length;
  return (address) => !((network ^ ipv4Number(address)) & mask) && familyOf(address) === "ip";
}

/** Converts a canonical IPv4 address, or a CIDR's address, to a signed 32-bit integer. */
export function ipv4Number(text: string): number {
  let word = 0;
  let octet = 0;
  for (let i = 0; i < text.length; i++) {
    const code = text.charCodeAt(i);
    if (code === SLASH) break;
    if (code === DOT) word = (word | octet) << 8;
    octet = code === DOT ? 0 : octet * 10 + code - ZERO;
  }
  return word | octet;
}

export function anyContains(cidrs: readonly string[], address: string): boolean {
  let tests = rangeTests.get(cidrs);
  if (!tests) rangeTests.set(cidrs, tests = cidrs.map(rangeTest));
  for (const test of tests) if (test(address)) return true;
  return false;
}

export function isLoopback(address: string): boolean {
  return address.startsWith("127.") || address === "::1";
}

/** Whether another host could send to the address: it is not unspecified, loopback or multicast. */
export function isUnicast(address: string): boolean {
  return !/^(?:0\.0\.0\.0$|127\.|2(?:2[4-9]|3\d)\.|::1?$|ff[0-9a-f]{2}:)/.test(address);
}

export function addressBytes(address: string): number[] {
  return ipaddr.parse(address).toByteArray();
}

export function addressFromBytes(bytes: ArrayLike<number>): string {
  if (bytes.length === 4) return `${bytes[0]}.${bytes[1]}.${bytes[2]}.${bytes[3]}`;
  return ipaddr.fromByteArray(Array.from(bytes)).toString();
}

export function joinHostPort(address: string, port: number): string {
  return familyOf(address) === "ip6" ? `[${address}]:${port}` : `${address}:${port}`;
}
