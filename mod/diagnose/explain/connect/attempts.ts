/** Real connections, of which nothing is left afterwards. */
import { sleep } from "../../../async/mod.ts";
import { SystemError } from "../../../linux/libc.ts";
import { type Answer, type Probe, ProbeSocket } from "../../../linux/sockets/probe.ts";
import type { Host } from "./host.ts";
import { type Attempt, placeName } from "./report.ts";

/** Time for a SYN to be sent again, so that one lost packet fails nothing. */
export const PATIENCE_MS = 2500;
const RESEND_MS = 1000;
const POLL_MS = 5;
const AT_ONCE = 64;
const DNS_PORT = 53;
/** The root's name servers, without recursion. A DNS server ignores an empty datagram. */
const DNS_QUESTION = [0xed, 0x9e, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 2, 0, 1];

export interface Plan extends Probe, Pick<Attempt, "to" | "pod"> {
  /** The pod's to connect from. */
  readonly namespace?: number;
  /** The Service's own, which says more of the protocol than the endpoint's does. */
  readonly servicePort: number;
}

export async function tryAll(host: Host, plans: readonly Plan[]): Promise<Attempt[]> {
  const attempts: Attempt[] = [];
  const queue = plans.entries();
  await Promise.all(Array.from({ length: AT_ONCE }, async () => {
    for (const [i, plan] of queue) attempts[i] = await tryOne(host, plan);
  }));
  return attempts;
}

async function tryOne({ namespaces, flows }: Host, plan: Plan): Promise<Attempt> {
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
    // In this order, since the reset needs the entry to reach the endpoint.
    socket?.close();
    if (socket) flows.forget({ protocol, from: socket.local, to: plan });
  }
}

async function answerTo(socket: ProbeSocket, plan: Plan): Promise<Answer | undefined> {
  const isDns = plan.port === DNS_PORT || plan.servicePort === DNS_PORT;
  // Only the time slept counts, so that a stalled command is not taken for a silent endpoint.
  for (let waited = 0; waited < PATIENCE_MS && !socket.answer();) {
    if (plan.protocol === "udp" && (waited === 0 || waited === RESEND_MS)) {
      socket.send(Uint8Array.from(isDns ? DNS_QUESTION : []));
    }
    const pause = waited < 20 * POLL_MS ? POLL_MS : 10 * POLL_MS;
    await sleep(pause);
    waited += pause;
  }
  return socket.answer();
}

/** Silence is what a working UDP server mostly answers. */
export function hasFailed({ result }: Attempt, protocol: string): boolean {
  return result === "silent" ? protocol === "tcp" : result !== "answered" && result !== "untried";
}
