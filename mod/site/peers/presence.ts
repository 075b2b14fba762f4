/**
 * Tells whether a node is on the network. Only its kernel has to answer, with a SYN-ACK, a reset,
 * or ARP or NDP, so the state of its agent and of its firewall make no difference.
 */
import { attempt, sleep } from "../../async/mod.ts";
import { type Neighbour, readNeighbour, solicitNeighbour } from "../../linux/net/neighbours.ts";
import { routeTo } from "../../linux/net/routes.ts";
import type { Destination } from "../../linux/sockets/connect.ts";
import { synProbe } from "../probes/sender.ts";

/**
 * If the LAN loses 20% of its packets each way, 16 SYNs all go unanswered once in 12 million
 * rounds. As many ARP or NDP requests must be lost with them.
 */
const PROBES = 16;
/** Only the first probe waits for a slow answer, so that a round keeps few sockets open. */
const PROBE_TIMEOUT_MS = 200;
/** A node that cannot be asked by ARP or NDP is probed here too, since its firewall lets it in. */
const KUBELET_PORT = 10250;

/**
 * - `listening`, `refusing`: the health port answers a SYN with a SYN-ACK, or with a reset.
 * - `filtered`: the node answers, but not on that port. Or this node could not send a probe.
 * - `gone`: it does not answer ARP or NDP either.
 * - `silent`: nothing answers, but it is behind a router or has a static neighbour entry.
 */
export type Presence = "listening" | "refusing" | "filtered" | "gone" | "silent";

export interface Round {
  /** The probes are spread over this time. The round ends sooner if the node answers. */
  readonly ms: number;
  /**
   * The last round found no node. Two probes will do then, and its neighbour entry is left to fail,
   * so that the kernel tells local senders that the host is unreachable.
   */
  readonly isAbsent?: boolean;
}

export interface Sighting {
  readonly presence: Presence;
  /** When the node last answered in this round, on the monotonic clock. */
  readonly heardAt?: number;
}

export function isAbsence(presence: Presence | undefined): boolean {
  return presence === "gone" || presence === "silent";
}

/** The result says nothing about the node if `stop` has aborted. */
export async function presenceOf(
  to: Destination,
  { ms, isAbsent }: Round,
  stop: AbortSignal,
): Promise<Sighting> {
  const count = isAbsent ? 2 : PROBES;
  const over = new AbortController();
  const end = (): void => over.abort();
  let presence: Presence | undefined;
  let heardAt: number | undefined;
  let neighbour: Neighbour | undefined;

  const probe = async (port: number, timeoutMs: number): Promise<void> => {
    const outcome = await synProbe({ ...to, port }, timeoutMs, over.signal);
    // An ICMP error may be from a router, so it counts as no answer.
    if (over.signal.aborted || outcome && outcome !== "answered" && outcome !== "refused") return;
    heardAt = performance.now();
    if (!outcome || port !== to.port) return;
    presence = outcome === "answered" ? "listening" : "refusing";
    end();
  };
  const readEntry = (): void => {
    const isConfirmed = neighbour &&
      attempt(() => readNeighbour(neighbour!))?.state === "confirmed";
    if (isConfirmed) heardAt ??= performance.now();
  };

  stop.addEventListener("abort", end);
  const probes: Promise<void>[] = [];
  // A node that has answered in another way still gets half the SYNs, in case the first were lost.
  for (let sent = 0; sent < (heardAt ? count / 2 : count) && !stop.aborted && !presence; sent++) {
    const leftMs = ms * (count - sent) / count;
    const timeoutMs = sent ? Math.min(leftMs, PROBE_TIMEOUT_MS) : leftMs;
    probes.push(probe(to.port, timeoutMs));
    // Most rounds end with their first probe, and need no more than that.
    if (sent === 1) neighbour = attempt(() => neighbourAt(to.address));
    if (sent && !heardAt) {
      if (!neighbour) probes.push(probe(KUBELET_PORT, sent === 1 ? leftMs : timeoutMs));
      else if (!isAbsent) attempt(() => solicitNeighbour(neighbour!));
    }
    await sleep(ms / count, over.signal);
    readEntry();
  }
  if (heardAt) end();
  await Promise.all(probes);
  stop.removeEventListener("abort", end);
  return { presence: presence ?? (heardAt ? "filtered" : neighbour ? "gone" : "silent"), heardAt };
}

/** Returns undefined unless the kernel resolves this address by ARP or NDP. */
function neighbourAt(address: string): Neighbour | undefined {
  const { index, gateway } = routeTo(address) ?? {};
  if (index === undefined || gateway) return undefined;
  return readNeighbour({ index, address })?.state === "fixed" ? undefined : { index, address };
}
