/** Makes real connections, and leaves no socket or conntrack entry behind. */
import { DNS_PORT } from "../../../../rules/dns/mod.ts";
import { sleep } from "../../../async/mod.ts";
import { SystemError } from "../../../linux/libc.ts";
import { type Answer, type Probe, ProbeSocket } from "../../../linux/sockets/probe.ts";
import type { HostInspector } from "./host_inspector.ts";
import { type Attempt, placeName } from "./report.ts";

/** This is long enough for a SYN to be retransmitted, so that one lost packet is not a failure. */
export const TIMEOUT_MS = 2500;
const RESEND_MS = 1000;
const POLL_MS = 5;
const AT_ONCE = 64;
/** A non-recursive query for the root's NS records. A DNS server would ignore an empty datagram. */
const DNS_QUESTION = [0xed, 0x9e, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 2, 0, 1];

export interface PlannedAttempt extends Probe, Pick<Attempt, "to" | "pod"> {
  /** The network namespace of the pod to connect from. Without it, the node connects. */
  readonly namespace?: number;
  /** The Service's port, which identifies DNS even where the endpoint uses another port. */
  readonly servicePort: number;
}

export async function tryAll(
  host: HostInspector,
  plans: readonly PlannedAttempt[],
): Promise<Attempt[]> {
  const attempts: Attempt[] = [];
  const queue = plans.entries();
  await Promise.all(Array.from({ length: AT_ONCE }, async () => {
    for (const [i, plan] of queue) attempts[i] = await tryOne(host, plan);
  }));
  return attempts;
}

async function tryOne(
  { namespaces, flows }: HostInspector,
  plan: PlannedAttempt,
): Promise<Attempt> {
  const { to, address, port, pod, protocol, namespace } = plan;
  const about = { to, from: namespace === undefined ? "node" : "pod", address, port, pod } as const;
  const open = (): ProbeSocket => new ProbeSocket(plan);
  let socket: ProbeSocket | undefined;
  try {
    socket = namespace === undefined ? open() : namespaces.within(namespace, open);
    const result = await answerTo(socket, plan) ?? "silent";
    const flow = flows.find({ protocol, from: socket.local, to: plan });
    const reached = flow && placeName({ address: flow.replyAddress, port: flow.replyPort });
    return { ...about, source: socket.local.address, result, reached, replied: flow?.answered };
  } catch (error) {
    if (!(error instanceof SystemError)) throw error;
    return { ...about, result: "untried", error: error.message };
  } finally {
    // Close the socket first, since its reset needs the conntrack entry to reach the endpoint.
    socket?.close();
    if (socket) flows.forget({ protocol, from: socket.local, to: plan });
  }
}

async function answerTo(socket: ProbeSocket, plan: PlannedAttempt): Promise<Answer | undefined> {
  const isDns = plan.port === DNS_PORT || plan.servicePort === DNS_PORT;
  // Count only the time slept, so that a stall of this command does not look like a silent
  // endpoint.
  for (let waited = 0; waited < TIMEOUT_MS && !socket.answer();) {
    if (plan.protocol === "udp" && (waited === 0 || waited === RESEND_MS)) {
      socket.send(Uint8Array.from(isDns ? DNS_QUESTION : []));
    }
    const pause = waited < 20 * POLL_MS ? POLL_MS : 10 * POLL_MS;
    await sleep(pause);
    waited += pause;
  }
  return socket.answer();
}

/** Silence is a failure only for TCP, since a working UDP server usually ignores our datagram. */
export function hasFailed({ result }: Attempt, protocol: string): boolean {
  return result === "silent" ? protocol === "tcp" : result !== "answered" && result !== "untried";
}
