/** Opens a listener on an address, and keeps retrying for as long as that fails. */
import { joinHostPort } from "../../rules/model/mod.ts";
import { retryDelayMs } from "../async/mod.ts";
import type { ListenAddress } from "../config/settings.ts";
import { OutOfDescriptors } from "../linux/descriptors.ts";
import { describeError, log } from "../log/mod.ts";

const FIRST_RETRY_MS = 100;
const LAST_RETRY_MS = 5000;

export type Close = () => void | Promise<void>;

const unserved = new Set<Binding>();

/** A message with its fix for each listener that should be open and is not. */
export function unservedListeners(): string[] {
  return Array.from(
    unserved,
    ({ description, failure }) =>
      `Cannot serve ${description}: ${describeError(failure)}. ${fixFor(failure)}`,
  );
}

export class Binding {
  /** The last error, for as long as the listener is not open. */
  failure?: unknown;
  #close?: Close;
  #timer?: ReturnType<typeof setTimeout>;
  #failures = 0;

  constructor(
    private readonly purpose: string,
    readonly address: ListenAddress,
    private readonly open: (address: ListenAddress) => Close,
  ) {
    this.#try();
  }

  async close(): Promise<void> {
    clearTimeout(this.#timer);
    unserved.delete(this);
    const close = this.#close;
    this.#close = undefined;
    await close?.();
  }

  get description(): string {
    return `${this.purpose} on ${joinHostPort(this.address.hostname, this.address.port)}`;
  }

  #try(): void {
    try {
      this.#close = this.open(this.address);
      this.failure = undefined;
      unserved.delete(this);
      if (this.#failures > 1) log.info(`Now serving ${this.description}`);
    } catch (error) {
      this.failure = error;
      const delay = retryDelayMs(this.#failures, FIRST_RETRY_MS, LAST_RETRY_MS);
      this.#timer = setTimeout(() => this.#try(), delay);
      // Report only the second failure. The first may be caused by a listener of our own that is
      // still closing.
      if (++this.#failures !== 2) return;
      unserved.add(this);
      log.warn(`Cannot serve ${this.description}, and will keep trying. ${fixFor(error)}`, {
        error: describeError(error),
      });
    }
  }
}

export function fixFor(error: unknown): string {
  if (error instanceof OutOfDescriptors || (error as { code?: string }).code === "EMFILE") {
    return "Raise the limit on open files, with LimitNOFILE in the unit or `ulimit -n`";
  }
  return error instanceof Deno.errors.AddrInUse
    ? "Stop the program that uses the port (`ss -ltnp` names it), or choose another port"
    : "Check that the host has this address, and that edgeproxy may open this port";
}
