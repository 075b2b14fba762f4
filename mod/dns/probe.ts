/** Asks one DNS pod for a name that must exist: that of its own Service. */
import {
  Flag,
  headerOf,
  judgeAddressReply,
  judgeNameReply,
  probeQuery,
  type ProbeResult,
  reverseNameOf,
  serviceDomainName,
} from "../../rules/dns/mod.ts";
import { inFamily } from "../../rules/model/mod.ts";
import { attempt } from "../async/mod.ts";
import type { Destination } from "../linux/sockets/connect.ts";
import { randomId, UdpClient } from "./udp_client.ts";

export const RESEND_MS = 500;
/** A pod has three seconds to answer one of these. */
const QUERIES = 6;
/** A pod that has failed must answer this many of them, so that a lossy path does not flap. */
const ANSWERS_AS_PROOF = 4;
/** With the last of them, a pod that is still silent is asked for the name of its address too. */
const LAST_CHANCES = 2;
/** This many refusals end the probe early. */
const REFUSALS = 3;
/** Only the header of a reply is read. */
const REPLY_BYTES = 512;

export interface ProbeSubject {
  /** The DNS Service's key. */
  readonly service: string;
  readonly domain: string;
  readonly clusterIPs: readonly string[];
  readonly clusterIP: string;
}

export interface ProbeOptions {
  /** The pod has failed, or is to replace pods that have. */
  readonly mustProve: boolean;
  /** Called once, if the first query has to be sent again. */
  isSlow(): void;
  readonly stop: AbortSignal;
}

/** Resolves to undefined if it was stopped or no socket could be opened, which proves nothing. */
export async function probe(
  pod: Destination,
  { service, domain, clusterIPs, clusterIP }: ProbeSubject,
  { mustProve, isSlow, stop }: ProbeOptions,
): Promise<ProbeResult | "silent" | undefined> {
  const client = stop.aborted ? undefined : attempt(() => new UdpClient(pod));
  if (!client) return undefined;
  const nameId = randomId();
  const addressId = nameId ^ 1;
  // A query that cannot be sent, as when there is no route, is one that gets no answer.
  const send = (query: Uint8Array): void => void client.send(query).catch(() => {});
  const askByAddress = (): void => send(probeQuery(addressId, reverseNameOf(clusterIP), "PTR"));
  let [sent, replies] = [0, 0];
  const resend = (): void => {
    if (sent++ === QUERIES) return client.close();
    if (sent === 2) isSlow();
    send(probeQuery(nameId, serviceDomainName(service, domain), "A"));
    // A server of another domain forwards that query, and in an outage may wait long for a reply.
    if (sent > QUERIES - LAST_CHANCES && !replies) askByAddress();
  };
  // The time is counted in ticks, so a stall of the agent does not use it up.
  const timer = setInterval(resend, RESEND_MS);
  stop.addEventListener("abort", client.close);
  try {
    resend();
    let [answers, refusals] = [0, 0];
    for (let reply; (reply = await client.receive(REPLY_BYTES));) {
      const header = headerOf(reply);
      if (!header || !(header.flags & Flag.RESPONSE)) continue;
      if (header.id !== nameId && header.id !== addressId) continue;
      replies++;
      const result = header.id === nameId
        ? judgeNameReply(header, inFamily("ip", clusterIPs).length > 0)
        : judgeAddressReply(header);
      if (result !== "fails") {
        if (++answers === (mustProve ? ANSWERS_AS_PROOF : 1)) return result;
      } else if (header.id === nameId) askByAddress();
      else if (++refusals === REFUSALS) break;
    }
    return stop.aborted ? undefined : replies ? "fails" : "silent";
  } finally {
    clearInterval(timer);
    stop.removeEventListener("abort", client.close);
    client.close();
  }
}
