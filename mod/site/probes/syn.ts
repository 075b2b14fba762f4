/** Asks whether a TCP port is open, in a way that the application behind it never sees. */
import { sleep } from "../../async/mod.ts";
import { SystemError } from "../../linux/libc.ts";
import { type Answer, type Place, ProbeSocket } from "../../linux/sockets/probe.ts";

const FIRST_LOOK_MS = 4;

/**
 * Sends a SYN, and never the handshake's last ACK. Undefined where it was stopped, or this host is
 * short of something, which says nothing about the port. The kernel keeps the answer, so it counts
 * even if the agent stands still until after the timeout.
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
    // A SYN-ACK that is discarded wakes nobody, so the socket is looked at, less and less often.
    for (let waitedMs = 0; !stop.aborted;) {
      const answer = socket.answer();
      if (answer || waitedMs >= timeoutMs) return answer ?? "silent";
      const nextMs = Math.min(timeoutMs, waitedMs * 5 || FIRST_LOOK_MS);
      await sleep(nextMs - waitedMs, stop);
      waitedMs = nextMs;
    }
  } catch (error) {
    if (!(error instanceof SystemError)) throw error;
  } finally {
    socket?.close();
  }
}
