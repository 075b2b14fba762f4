/**
 * Divides the limit on open files among its users, so that listeners and their clients cannot use
 * up the descriptors that the agent itself needs.
 */
import { descriptorLimit } from "./libc.ts";

/** The reserve is for the runtime, netlink, the state file, the API server and fixed listeners. */
const MIN_RESERVED = 64;
const MAX_HTTP_CLIENTS = 256;
const MAX_DNS_CLIENTS = 256;
const MIN_CLIENTS = 4;
/**
 * Four things each get `httpClientLimit` clients: the health listener, the metrics listener, the
 * Services' health check ports together, and the control socket.
 */
const HTTP_LIMITS = 4;

/**
 * Descriptors are counted in pairs. A health check port needs one to listen and one to accept, and
 * a relayed connection needs one for each end.
 */
const pairsInUse = { ports: 0, relayed: 0 };

function reserved(): number {
  return Math.max(MIN_RESERVED, descriptorLimit() / 4);
}

function spare(): number {
  return descriptorLimit() - reserved();
}

/** How many probes each of the two probers may have in flight. They come out of the reserve. */
export function probeLimit(): number {
  return Math.floor(reserved() / 4);
}

/**
 * How many TCP clients the DNS fallback may have, and how many queries it may be forwarding. Each
 * of those may take three sockets. They come out of the reserve too.
 */
export function dnsLimit(): number {
  return Math.min(MAX_DNS_CLIENTS, Math.floor(reserved() / 16));
}

export function httpClientLimit(): number {
  return Math.max(MIN_CLIENTS, Math.min(MAX_HTTP_CLIENTS, Math.floor(spare() / 24)));
}

function pairs(): number {
  return Math.floor((spare() - HTTP_LIMITS * httpClientLimit()) / 2);
}

/**
 * The relay gets at most half of the pairs, so that its clients cannot starve health check ports.
 */
export function relayedLimit(): number {
  return Math.max(MIN_CLIENTS, Math.min(pairs() >> 1, pairs() - pairsInUse.ports));
}

export function canOpenPort(): boolean {
  return pairsInUse.ports + Math.max(MIN_CLIENTS, pairsInUse.relayed) < pairs();
}

/** Counts a pair of descriptors as in use. Returns the function that releases it. */
export function reserveDescriptors(use: keyof typeof pairsInUse): () => void {
  pairsInUse[use]++;
  return () => void pairsInUse[use]--;
}

export class OutOfDescriptors extends Error {
  constructor() {
    super(`The limit of ${descriptorLimit()} open files is too low to open it`);
  }
}
