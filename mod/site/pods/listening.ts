/** Finds out when a restarted pod begins to listen. No network policy keeps a node from its own pods. */
import { sleep } from "../../async/mod.ts";
import type { Destination } from "../../linux/sockets/connect.ts";
import { synProbe } from "../probes/syn.ts";

const TIMEOUT_MS = 300;
const FIRST_REST_MS = 100;
const LONGEST_REST_MS = 1000;

interface Check {
  readonly stop: AbortController;
  /** Resolves once it has been tried. */
  readonly tried: Promise<unknown>;
  listens: boolean;
}

export class Listening {
  #checks = new Map<string, Check>();
  #asked = new Set<string>();

  constructor(private readonly changed: () => void) {}

  /** False until it has answered. The first call sets the probes going. */
  hasBegun(sandboxId: string, destination: Destination): boolean {
    const key = `${sandboxId} ${destination.address} ${destination.port}`;
    this.#asked.add(key);
    if (!this.#checks.has(key)) this.#checks.set(key, this.#start(destination));
    return this.#checks.get(key)!.listens;
  }

  /** Ends the probes that nobody has asked about since the last call. */
  forgetUnasked(): void {
    for (const [key, { stop }] of this.#checks) {
      if (this.#asked.has(key)) continue;
      stop.abort();
      this.#checks.delete(key);
    }
    this.#asked.clear();
  }

  async settle(): Promise<void> {
    await Promise.all(this.#checks.values().map(({ tried }) => tried));
  }

  close(): void {
    this.#asked.clear();
    this.forgetUnasked();
  }

  #start(destination: Destination): Check {
    const stop = new AbortController();
    const tryOnce = async (): Promise<void> => {
      if (await synProbe(destination, TIMEOUT_MS, stop.signal) !== "answered") return;
      check.listens = true;
      this.changed();
    };
    const check: Check = { stop, tried: tryOnce(), listens: false };
    check.tried.then(async () => {
      for (let restMs = FIRST_REST_MS; !check.listens && !stop.signal.aborted; restMs *= 1.1) {
        await sleep(Math.min(restMs, LONGEST_REST_MS), stop.signal).then(tryOnce);
      }
    });
    return check;
  }
}
