/** What the log says about the connection to the API server. */
import type { Access } from "../../kube/credentials/types.ts";
import { describeError, log } from "../../log/mod.ts";

const MAX_CAUSES = 20;
const REMOTE_PLAIN_HTTP = /^http:\/\/(?!(localhost|127\.[\d.]+|\[::1\])([:/]|$))/;

/** Logs each cause of failure once, and each recovery, however many attempts are made. */
export class ConnectionLog {
  readonly #causes = new Set<string>();
  /** The server that was last logged as connected. */
  #server?: string;

  failed(error: unknown): void {
    const message = describeError(error);
    if (this.#causes.has(message) || this.#causes.size >= MAX_CAUSES) return log.debug(message);
    this.#causes.add(message);
    this.#server = undefined;
    log.warn(message);
  }

  connected(server: string): void {
    if (server !== this.#server) log.info("Following the API server", { server });
    this.#server = server;
  }

  /** Call this when a working connection ends, so that known causes are logged again. */
  newOutage(): void {
    this.#causes.clear();
  }
}

export function warnOfUnverifiedServers({ insecure, servers }: Access): void {
  if (insecure) {
    log.warn(
      "insecure-skip-tls-verify is set, so anyone on the path to the API server can steal the " +
        "credentials and steer this node's traffic. Give a certificate-authority instead",
    );
  }
  for (const server of servers.filter((each) => REMOTE_PLAIN_HTTP.test(each))) {
    log.warn(
      `${server} is plain HTTP, so anyone on the path to it can steer this node's traffic. ` +
        "Use https:// and a certificate-authority",
    );
  }
}
