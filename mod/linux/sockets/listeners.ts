/** Finds the listening sockets of this thread's network namespace. It needs no capability. */
import { addressFromBytes, parseAddress, sameJson } from "../../../rules/model/mod.ts";
import { KernelFiles } from "../sysctl.ts";
import { addressOf, type SocketAddress } from "./address.ts";
import { getOption, growQueue, openDescriptors, SO, SOCK_DGRAM, SOL_SOCKET } from "./options.ts";

/** The states as /proc prints them: TCP_LISTEN, and TCP_CLOSE for an unconnected UDP socket. */
const LISTENING = { tcp: "0A", udp: "07" };
const ETH_P_ARP = "0806";

export function listListeners(protocol: "tcp" | "udp"): SocketAddress[] {
  return [protocol, `${protocol}6`].flatMap(rowsOf)
    .filter(([, , , state]) => state === LISTENING[protocol])
    .map(([, local]) => socketAddressOf(local));
}

/** How many datagrams the UDP socket there has dropped, as it does when its queue is full. */
export function udpDropsAt({ address, port }: SocketAddress): number {
  const row = rowsOf(address.includes(":") ? "udp6" : "udp").find(([, local, , state]) =>
    state === LISTENING.udp && sameJson(socketAddressOf(local), { address, port })
  );
  return Number(row?.at(-1) ?? 0);
}

/** Enlarges the receive buffer of this process's UDP socket there, for which Deno has no option. */
export function growUdpQueue({ address, port }: SocketAddress, bytes: number): void {
  for (const fd of openDescriptors()) {
    const local = addressOf(fd, "local");
    const isThere = local?.port === port && local.address === address;
    if (isThere && getOption(fd, SOL_SOCKET, SO.TYPE) === SOCK_DGRAM) growQueue(fd, bytes);
  }
}

/** Whether a program has a packet socket for ARP on the interface, as MetalLB's speaker does. */
export function hasArpListener(index: number): boolean {
  return rowsOf("packet")
    .some(([, , , protocol, link]) => protocol === ETH_P_ARP && Number(link) === index);
}

function socketAddressOf(text: string): SocketAddress {
  const [hex, port] = text.split(":");
  // The kernel prints each 32-bit word of the address in host byte order.
  const bytes = hex.match(/.{8}/g)!.flatMap((word) => [...Uint8Array.fromHex(word).reverse()]);
  return { address: parseAddress(addressFromBytes(bytes))!, port: Number.parseInt(port, 16) };
}

function rowsOf(table: string): string[][] {
  const text = new KernelFiles().read(`/proc/thread-self/net/${table}`) ?? "";
  return text.split("\n").slice(1).map((line) => line.trim().split(/\s+/));
}
