/** Asks a link by ARP or NDP who has an address. */
import { familyOf } from "../../../../rules/model/mod.ts";
import { encodeSolicitation, parseClaim } from "../../../../rules/packet/neighbour.ts";
import { attempt, sleep } from "../../../async/mod.ts";
import type { Link } from "../../../linux/net/links.ts";
import {
  askForNeighbour,
  confirmNeighbour,
  forgetNeighbour,
  type Neighbour,
  readNeighbour,
} from "../../../linux/net/neighbours.ts";
import { PacketSocket } from "../../../linux/sockets/packet.ts";
import type { Host } from "./host.ts";

const QUESTIONS = 4;
const QUESTION_MS = 300;
const MOST_FRAMES = 256;
const POLL_MS = 50;
/** By default the kernel asks the remembered host for 3 s, and then the link for as long. */
const KERNEL_MS = 7000;

export interface Holders {
  /** Their hardware addresses. This node is never among them. */
  readonly macs: readonly string[];
  /** The node's own firewall had no say in it. */
  readonly onTheWire: boolean;
}

export function askingProtocol(address: string): string {
  return familyOf(address) === "ip" ? "ARP" : "NDP";
}

/** Undefined where it cannot be asked. `source` is an address of this node's. */
export async function whoHas(
  host: Host,
  link: Link,
  source: string | undefined,
  address: string,
): Promise<Holders | undefined> {
  // A question from the very address would announce it.
  if (!link.mac || source === address) return undefined;
  const canSend = host.hasNetRaw && source && familyOf(source) === familyOf(address);
  const socket = canSend ? attempt(() => new PacketSocket(link.index, "claims")) : undefined;
  if (socket) {
    const question = encodeSolicitation({ mac: link.mac, address: source! }, address);
    return { macs: await askWire(host, socket, question, address), onTheWire: true };
  }
  if (!host.hasNetAdmin || host.isOwn(address)) return undefined;
  const macs = await askKernel({ index: link.index, address }).catch(() => undefined);
  return macs && { macs, onTheWire: false };
}

async function askWire(
  { links }: Host,
  socket: PacketSocket,
  question: Uint8Array,
  address: string,
): Promise<string[]> {
  const macs = new Set<string>();
  try {
    for (let asked = 0; asked < QUESTIONS && !macs.size; asked++) {
      socket.send(question);
      await sleep(QUESTION_MS);
      socket.drain(MOST_FRAMES, (frame) => {
        const claim = parseClaim(frame);
        if (claim?.address !== address || links.some(({ mac }) => mac === claim.mac)) return;
        macs.add(claim.mac);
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
      if (state === "failed") askForNeighbour(neighbour);
      hasAskedLink ||= !mac;
      await sleep(POLL_MS);
    }
    return hasAskedLink ? [] : undefined;
  } finally {
    if (!before) attempt(() => forgetNeighbour(neighbour));
  }
}
