/**
 * Sends TCP probes that the application never sees, within limits on their rate and their number.
 * Its callers decide only what to probe and when:
 *
 * - `first.ts`: each endpoint until it has answered once, while the cluster is reachable.
 * - `prober.ts`: a list of endpoints over and over, in an outage and for holds.
 * - `../pods/listening.ts`: a restarted pod's ports until they open.
 */
import { sleep, TokenBucket } from "../../async/mod.ts";
import { probeLimit } from "../../linux/descriptors.ts";
import { SystemError } from "../../linux/libc.ts";
import { type Answer, type Place, ProbeSocket } from "../../linux/sockets/probe.ts";

/** Probes go out in batches this far apart, so that the agent does not wake for each one. */
export const BATCH_MS = 50;
const FIRST_POLL_MS = 4;

export interface ProbeLimits {
  /** Absent if the rate is not limited. */
  readonly perSecond?: number;
  /** Each probe in flight takes a socket, so the limit on open files may lower this. */
  readonly maxInFlight: number;
  readonly timeoutMs: number;
}

/** The timeout leaves the kernel time to retransmit a lost SYN once. */
export const DEFAULT_LIMITS: ProbeLimits = { perSecond: 200, maxInFlight: 300, timeoutMs: 1500 };

export interface ProbeTarget extends Place {
  /** The UID of its pod. */
  readonly uid?: string;
  /** A reset counts as an answer, because only the address is being tested. */
  readonly mayRefuse?: boolean;
}

export class ProbeSender {
  readonly #rate?: TokenBucket;
  #inFlight = 0;

  constructor(private readonly limits: ProbeLimits) {
    if (!limits.perSecond) return;
    const msPerToken = 1000 / limits.perSecond;
    // A bucket lets one more probe through than it has tokens, by going into debt.
    this.#rate = new TokenBucket({ msPerToken, burst: BATCH_MS / msPerToken - 1 });
  }

  /** Whether a probe would go out at once. */
  get isReady(): boolean {
    return !this.#rate?.waitMs && this.#inFlight < Math.min(this.limits.maxInFlight, probeLimit());
  }

  async untilReady(stop: AbortSignal): Promise<void> {
    while (!this.isReady && !stop.aborted) await sleep(BATCH_MS, stop);
  }

  /**
   * Sends a probe as soon as the limits allow. Resolves to whether the target answered, or to
   * undefined if the probe showed nothing about it.
   */
  async send(target: ProbeTarget, stop: AbortSignal): Promise<boolean | undefined> {
    // Check again after each wait, since another caller may have taken the free slot.
    while (!this.isReady && !stop.aborted) await this.untilReady(stop);
    this.#rate?.take();
    this.#inFlight++;
    const outcome = await synProbe(target, this.limits.timeoutMs, stop);
    this.#inFlight--;
    return outcome && (outcome === "answered" || outcome === "refused" && !!target.mayRefuse);
  }
}

/**
 * Sends a SYN and never completes the handshake, so the server's `accept` does not return.
 * Resolves to undefined if it was stopped or this host lacks a resource, which says nothing about
 * the port. The kernel keeps the answer, so it counts even if the agent stalls past the timeout.
 */
export async function synProbe(
  { address, port }: Place,
  timeoutMs: number,
  stop: AbortSignal,
): Promise<Answer | "silent" | undefined> {
  if (stop.aborted) return undefined;
  let socket: ProbeSocket | undefined;
  try {
    socket = new ProbeSocket({ address, port, protocol: "tcp", isHalfOpen: true });
    // The socket filter discards the SYN-ACK and so raises no event. Poll, at growing intervals.
    for (let waitedMs = 0; !stop.aborted;) {
      const answer = socket.answer();
      if (answer || waitedMs >= timeoutMs) return answer ?? "silent";
      const nextMs = Math.min(timeoutMs, waitedMs * 5 || FIRST_POLL_MS);
      await sleep(nextMs - waitedMs, stop);
      waitedMs = nextMs;
    }
  } catch (error) {
    if (!(error instanceof SystemError)) throw error;
  } finally {
    socket?.close();
  }
}
