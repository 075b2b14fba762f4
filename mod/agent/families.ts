import type { Family } from "../../rules/model/mod.ts";
import type { UnsuitableKernel } from "../dataplane/reconciler.ts";
import { readHost, watchAddresses } from "../linux/net/host_addresses.ts";
import { KernelFiles } from "../linux/sysctl.ts";
import { describeError, log, OperatorError } from "../log/mod.ts";
import { tryFamilies } from "../setup/agent_start.ts";
import { hostFamilies } from "../setup/host_facts.ts";
import type { Store } from "./store.ts";

const RETRY_MS = 1000;

/** Decides which address families are served: those that the host has, and nftables supports. */
export class Families {
  #served: readonly Family[] = [];
  #hasTriedIpv6 = false;
  #failure?: string;

  constructor(
    private readonly store: Store,
    private readonly reporters: { families: readonly Family[] }[],
    private readonly hostChanged?: () => void,
  ) {}

  serve(families: readonly Family[]): void {
    this.#served = families;
    this.#hasTriedIpv6 ||= families.includes("ip6");
    for (const reporter of this.reporters) reporter.families = families;
    this.store.setHost(readHost(families));
  }

  /** Reads the host again whenever its addresses change. It subscribes before it returns. */
  follow(signal: AbortSignal): Promise<void> {
    let retry: ReturnType<typeof setTimeout> | undefined;
    const refresh = (): void => {
      clearTimeout(retry);
      if (signal.aborted) return;
      this.hostChanged?.();
      this.#readHost().then(() => this.#failure = undefined, (error) => {
        const failure = describeError(error);
        if (failure !== this.#failure) {
          log.warn(`Cannot read the host's addresses, and will keep trying: ${failure}`);
        }
        this.#failure = failure;
        Deno.unrefTimer(retry = setTimeout(refresh, RETRY_MS));
      });
    };
    return watchAddresses(refresh, signal);
  }

  async #readHost(): Promise<void> {
    this.serve(this.#served);
    if (this.#hasTriedIpv6 || !hostFamilies(new KernelFiles()).includes("ip6")) return;
    this.#hasTriedIpv6 = true;
    // Test IPv6 before using it. Both families share a transaction, so a table that the kernel
    // refuses would block the commits of IPv4 too.
    const { usable, reason } = await tryFamilies(this.store.settings);
    if (usable.length <= this.#served.length) {
      return log.warn(`This host has IPv6 now, but it cannot be served. ${reason}`);
    }
    log.info("This host has IPv6 now, and it is served too");
    this.serve(usable);
  }

  /** Drops the family that made the first commit fail, since a retry would fail the same way. */
  async narrowAfter(refusal: UnsuitableKernel): Promise<void> {
    const { usable, reason } = await tryFamilies(this.store.settings);
    if (!usable.length || usable.length === this.#served.length) {
      throw new OperatorError(`The kernel refuses edgeproxy's rules: ${refusal.message}`, {
        fix: reason ?? "Run `edgeproxy doctor` to find what it lacks",
      });
    }
    log.warn(`Only one address family is served. ${reason}`);
    this.serve(usable);
  }
}
