/**
 * The query that tests a DNS pod, and what its reply shows. A healthy node sends these too, so they
 * are made without the DNS library, which takes several MB to load. Only a reply's header is read.
 */
import { Flag, type Header, headerBytes, Rcode, wordBytes } from "./header.ts";

const TYPES = { A: 1, PTR: 12 } as const;
const CLASS_IN = 1;

export function probeQuery(id: number, name: string, type: keyof typeof TYPES): Uint8Array {
  const labels = name.split(".").map((label) => new TextEncoder().encode(label));
  return Uint8Array.of(
    ...headerBytes({ id, flags: Flag.RECURSION_DESIRED, counts: [1, 0, 0, 0] }),
    ...labels.flatMap((label) => [label.length, ...label]),
    0,
    ...[TYPES[type], CLASS_IN].flatMap(wordBytes),
  );
}

/** `other domain` means that the server works, but for another domain than the agent was given. */
export type ProbeResult = "answers" | "other domain" | "fails";

/** Judges the reply for the DNS Service's own name. One with no IPv4 address has no A record. */
export function judgeNameReply(
  { flags, counts: [, answers] }: Header,
  hasIpv4: boolean,
): ProbeResult {
  const rcode = flags & Flag.RCODE;
  if (rcode === Rcode.NOERROR && (answers || !hasIpv4)) return "answers";
  // The server passed the query on, so the name is not in any of its zones.
  return rcode === Rcode.NXDOMAIN && !(flags & Flag.AUTHORITATIVE) ? "other domain" : "fails";
}

/**
 * Judges the reply for the name of the DNS Service's address, which is asked after a failure. This
 * question needs no domain, so a wrong `--cluster-domain` cannot make a working server look dead.
 */
export function judgeAddressReply({ flags, counts: [, answers] }: Header): ProbeResult {
  const isOwnRecord = (flags & (Flag.AUTHORITATIVE | Flag.RCODE)) === Flag.AUTHORITATIVE;
  return isOwnRecord && answers ? "other domain" : "fails";
}

/** `blocked` means that the pod answers its clients, but the node's probes do not reach it. */
export type PodVerdict = ProbeResult | "blocked";

export interface SilenceFacts {
  /** The pod has answered a probe in this run. */
  readonly usedToAnswer: boolean;
  /** This Service's pods have been found blocked before. */
  readonly wasBlocked: boolean;
  readonly isOffline: boolean;
}

export interface ClientFlow {
  readonly answered: boolean;
  /** It began before the pod was seen to be silent, so its answer may be from before a failure. */
  readonly isOld: boolean;
}

/**
 * This many unanswered flows show that a pod is dead. Two would not: a working pod leaves one
 * lookup's A and AAAA queries unanswered while it waits for a slow upstream server.
 */
const UNANSWERED_AS_PROOF = 3;

/** Judges a pod that ignored a probe by its clients' flows. Undefined means that it is too soon. */
export function judgeSilence(
  flows: readonly ClientFlow[],
  { usedToAnswer, wasBlocked, isOffline }: SilenceFacts,
): PodVerdict | undefined {
  // In an outage a dead pod is the likelier, and an answered flow may be from just before the cut.
  if (isOffline && !wasBlocked) return "fails";
  const recent = flows.filter(({ isOld }) => !isOld);
  if (recent.some(({ answered }) => answered)) return "blocked";
  if (usedToAnswer || recent.length >= UNANSWERED_AS_PROOF) return "fails";
  if (flows.some(({ answered }) => answered)) return recent.length ? undefined : "blocked";
  if (flows.length) return "fails";
  return wasBlocked && !isOffline ? "blocked" : undefined;
}
