/** Logs each cause of failure once, and each recovery, however often the link is tried. */
import { describeError, log } from "../../log/mod.ts";

const MAX_CAUSES = 20;

export class LinkLog {
  readonly #causes = new Set<string>();
  /** The server that the log last said is being followed. */
  #following?: string;

  failed(error: unknown): void {
    const message = describeError(error);
    if (this.#causes.has(message) || this.#causes.size >= MAX_CAUSES) return log.debug(message);
    this.#causes.add(message);
    this.#following = undefined;
    log.warn(message);
  }

  connected(server: string): void {
    if (server !== this.#following) log.info("Following the API server", { server });
    this.#following = server;
  }

  /** Call when a connection that had been working ends: known causes are news again. */
  newOutage(): void {
    this.#causes.clear();
  }
}
