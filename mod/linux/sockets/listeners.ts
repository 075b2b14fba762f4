/** What listens in this thread's network namespace. It needs no capability. */
import { addressFromBytes, parseAddress } from "../../../rules/model/mod.ts";
import { KernelFiles } from "../sysctl.ts";
import type { Place } from "./probe.ts";

/** TCP_LISTEN, and for UDP TCP_CLOSE, which is a socket with no peer. */
const WAITING = { tcp: "0A", udp: "07" };
const ETH_P_ARP = "0806";

export function listListeners(protocol: "tcp" | "udp"): Place[] {
  return [protocol, `${protocol}6`].flatMap(rowsOf)
    .filter(([, , , state]) => state === WAITING[protocol])
    .map(([, local]) => {
      const [hex, port] = local.split(":");
      // Each word is printed in the host's order.
      const bytes = hex.match(/.{8}/g)!.flatMap((word) => [...Uint8Array.fromHex(word).reverse()]);
      return { address: parseAddress(addressFromBytes(bytes))!, port: Number.parseInt(port, 16) };
    });
}

/** Whether a program reads the interface's ARP itself, as MetalLB's speaker does. */
export function hasArpListener(index: number): boolean {
  return rowsOf("packet")
    .some(([, , , protocol, link]) => protocol === ETH_P_ARP && Number(link) === index);
}

function rowsOf(table: string): string[][] {
  const text = new KernelFiles().read(`/proc/thread-self/net/${table}`) ?? "";
  return text.split("\n").slice(1).map((line) => line.trim().split(/\s+/));
}
