/** Asks by ARP or NDP which hosts have an address, and so whether a next hop is on its link. */
import { familyOf } from "../../../../rules/model/mod.ts";
import { encodeSolicitation, parseClaim } from "../../../../rules/packet/neighbour.ts";
import { attempt, sleep } from "../../../async/mod.ts";
import type { Link } from "../../../linux/net/links.ts";
import {
  confirmNeighbour,
  deleteNeighbour,
  type Neighbour,
  readNeighbour,
  resolveNeighbour,
} from "../../../linux/net/neighbours.ts";
import { PacketSocket } from "../../../linux/sockets/packet.ts";
import type { Place } from "../../../linux/sockets/probe.ts";
import type { HostInspector } from "./host_inspector.ts";

const REQUESTS = 4;
const REQUEST_MS = 300;
const MOST_FRAMES = 256;
const MOST_HOPS = 64;
const POLL_MS = 50;
/** By default the kernel probes a cached neighbour for 3 s, and then asks the link for 3 s. */
const KERNEL_MS = 7000;

interface Responders {
  /** The MAC addresses of the hosts that answered. This node is never among them. */
  readonly macs: readonly string[];
  /** The answers were read from a packet socket, so the node's firewall could not drop them. */
  readonly onTheWire: boolean;
}

export function neighbourProtocol(address: string): string {
  return familyOf(address) === "ip" ? "ARP" : "NDP";
}

/** Returns undefined if no request can be sent. `source` is one of this node's addresses. */
export async function whoHas(
  host: HostInspector,
  link: Link,
  source: string | undefined,
  address: string,
): Promise<Responders | undefined> {
  // A request from the very address that it asks about would act as a gratuitous ARP.
  if (!link.mac || source === address) return undefined;
  const canSend = host.hasNetRaw && source && familyOf(source) === familyOf(address);
  const socket = canSend ? attempt(() => new PacketSocket(link.index, "neighbours")) : undefined;
  if (socket) {
    const request = encodeSolicitation({ mac: link.mac, address: source! }, address);
    return { macs: await askWire(host, socket, request, address), onTheWire: true };
  }
  if (!host.hasNetAdmin || host.isOwn(address)) return undefined;
  const macs = await askKernel({ index: link.index, address }).catch(() => undefined);
  return macs && { macs, onTheWire: false };
}

async function askWire(
  { links }: HostInspector,
  socket: PacketSocket,
  request: Uint8Array,
  address: string,
): Promise<string[]> {
  const macs = new Set<string>();
  try {
    for (let asked = 0; asked < REQUESTS && !macs.size; asked++) {
      socket.send(request);
      await sleep(REQUEST_MS);
      socket.drain(MOST_FRAMES, (frame) => {
        const answer = parseClaim(frame);
        if (answer?.address !== address || links.some(({ mac }) => mac === answer.mac)) return;
        macs.add(answer.mac);
      });
    }
  } finally {
    socket[Symbol.dispose]();
  }
  return [...macs].sort();
}

async function askKernel(neighbour: Neighbour): Promise<string[] | undefined> {
  const before = readNeighbour(neighbour);
  if (before?.state === "fixed") return undefined;
  if (before?.mac) confirmNeighbour(neighbour);
  let hasAskedLink = false;
  try {
    for (let waited = 0; waited < KERNEL_MS; waited += POLL_MS) {
      const { state = "failed", mac } = readNeighbour(neighbour) ?? {};
      if (mac && (hasAskedLink || state === "confirmed")) return [mac];
      if (state === "failed" && hasAskedLink) return [];
      if (state === "failed") resolveNeighbour(neighbour);
      hasAskedLink ||= !mac;
      await sleep(POLL_MS);
    }
    return hasAskedLink ? [] : undefined;
  } finally {
    if (!before) attempt(() => deleteNeighbour(neighbour));
  }
}

export interface NextHop {
  readonly address: string;
  readonly link: Link;
  readonly isRouter: boolean;
  /** The addresses of the endpoints that are reached through this hop. */
  readonly behind: readonly string[];
  /**
   * `filtered` means that the hop answers on the wire, but the kernel does not receive the answer.
   * `absent or filtered` means that only the kernel could be asked, and it got no answer.
   */
  readonly state: "present" | "absent" | "filtered" | "absent or filtered" | "unknown";
}

/** Finds out whether the next hops to these endpoints, which gave no answer, are on their links. */
export function queryNextHops(
  host: HostInspector,
  endpoints: readonly Place[],
): Promise<NextHop[]> {
  const routed = endpoints.flatMap(({ address }) => {
    const { own, link, gateway, source } = host.routeTo(address) ?? {};
    return !own && link?.mac ? [{ address, link, source, hop: gateway ?? address }] : [];
  });
  const groups = Map.groupBy(routed, ({ link, hop }) => `${link.index} ${hop}`);
  return Promise.all([...groups.values()].map(async (group, i): Promise<NextHop> => {
    const [{ address, link, source, hop }] = group;
    const isUnresolved = (): boolean =>
      ["asking", "failed"].includes(
        readNeighbour({ index: link.index, address: hop })?.state ?? "",
      );
    const responders = i < MOST_HOPS ? await whoHas(host, link, source, hop) : undefined;
    const state = responders?.macs.length
      ? isUnresolved() ? "filtered" : "present"
      : responders?.onTheWire
      ? "absent"
      : responders || isUnresolved()
      ? "absent or filtered"
      : "unknown";
    const behind = group.map((each) => each.address);
    return { address: hop, link, isRouter: hop !== address, behind, state };
  }));
}
