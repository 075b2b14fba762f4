/** Shares out the limit on open files, so that listeners and clients never take the agent's own. */
import { descriptorLimit } from "./libc.ts";

/** For the runtime, the kernel, the state file, the API server, and the fixed listeners. */
const LEAST_KEPT = 64;
const MOST_HTTP_CLIENTS = 256;
const LEAST_CLIENTS = 4;
/** Health, metrics, the Services' health checks, and the control socket. */
const HTTP_LIMITS = 4;

/** Each takes two: a port itself and the client it is accepting, or a relayed connection's ends. */
const pairsTaken = { ports: 0, relayed: 0 };

function kept(): number {
  return Math.max(LEAST_KEPT, descriptorLimit() / 4);
}

function spare(): number {
  return descriptorLimit() - kept();
}

/** For each of the two probers, out of what is kept. */
export function probeLimit(): number {
  return Math.floor(kept() / 4);
}

export function httpClientLimit(): number {
  return Math.max(LEAST_CLIENTS, Math.min(MOST_HTTP_CLIENTS, Math.floor(spare() / 24)));
}

function pairs(): number {
  return Math.floor((spare() - HTTP_LIMITS * httpClientLimit()) / 2);
}

/** Half at most, so that its clients cannot keep health check ports shut. */
export function relayedLimit(): number {
  return Math.max(LEAST_CLIENTS, Math.min(pairs() >> 1, pairs() - pairsTaken.ports));
}

export function hasRoomForPort(): boolean {
  return pairsTaken.ports + Math.max(LEAST_CLIENTS, pairsTaken.relayed) < pairs();
}

/** Returns the way to give it back. */
export function takePair(use: keyof typeof pairsTaken): () => void {
  pairsTaken[use]++;
  return () => void pairsTaken[use]--;
}

export class OutOfDescriptors extends Error {
  constructor() {
    super(`The limit of ${descriptorLimit()} open files leaves no room for it`);
  }
}
