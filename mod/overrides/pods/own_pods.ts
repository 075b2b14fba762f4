/** This node's pods, by its container runtime's word. */
import type { Override, PlacedPod, PodReport, Sandbox } from "../../../rules/select/mod.ts";
import {
  addressNow,
  contradictsCluster,
  isStaticPodUid,
  overrideFrom,
  podKey,
} from "../../../rules/select/mod.ts";
import { Listening } from "./listening.ts";

/** By then a kubelet has told the cluster of a restart, and its "ready" is of the new sandbox. */
const VOUCHED_AFTER_MS = 60_000;

export interface Circumstances {
  readonly isConnected: boolean;
  /** Whether its listed address is from before this node's boot, with nobody to confirm it. */
  predatesBoot(pod: PlacedPod): boolean;
}

export class OwnPods {
  #byUid = new Map<string, Sandbox>();
  #byAddress = new Map<string, Sandbox>();
  /** The sandbox that each listed pod was last known to be serving from. */
  #served = new Map<string, string>();
  /** When each sandbox that nobody has vouched for was found. */
  #restarted = new Map<string, number>();
  #reports = new Map<string, PodReport>();
  readonly #listening: Listening;

  constructor(changed: () => void) {
    this.#listening = new Listening(changed);
  }

  /** Whether time alone may change what `overrides` says. */
  get isUnsettled(): boolean {
    return this.#restarted.size > 0;
  }

  setSandboxes(sandboxes: readonly Sandbox[]): void {
    this.#byUid = new Map(sandboxes.map((each) => [each.uid, each]));
    this.#byAddress = new Map(sandboxes.flatMap((each) => each.addresses.map((a) => [a, each])));
  }

  /** As of the last `overrides`, for the pods that were in it. */
  report(uid: string): PodReport | undefined {
    const sandbox = this.#byUid.get(uid);
    return this.#reports.get(uid) ?? (sandbox && { addresses: sandbox.addresses });
  }

  overrides(pods: readonly PlacedPod[], now: Circumstances): Map<string, Override> {
    const overrides = new Map<string, Override>();
    const [served, restarted] = [new Map<string, string>(), new Map<string, number>()];
    this.#reports = new Map();
    for (const [uid, listings] of Map.groupBy(pods, ({ endpoint }) => endpoint.uid)) {
      if (!uid) continue;
      const [sandbox, former] = [this.#byUid.get(uid), this.#served.get(uid)];
      const since = sandbox && this.#restartOf(sandbox, listings, now);
      if (since !== undefined) restarted.set(sandbox!.id, since);
      if (sandbox ?? former) served.set(uid, sandbox?.id ?? former!);

      const silent = since === undefined ? [] : this.#silent(sandbox!, listings);
      const report = sandbox && { addresses: sandbox.addresses, silent };
      if (report) this.#reports.set(uid, report);
      for (const pod of listings) {
        const override = report ? overrideFrom(pod, report) : this.#withoutSandbox(pod, now);
        if (override && (contradictsCluster(override) || now.predatesBoot(pod))) {
          overrides.set(podKey(pod.endpoint), override);
        }
        if (!report && override) this.#reports.set(uid, { addresses: [] });
      }
    }
    [this.#served, this.#restarted] = [served, restarted];
    this.#listening.forgetUnasked();
    return overrides;
  }

  settle(): Promise<void> {
    return this.#listening.settle();
  }

  close(): void {
    this.#listening.close();
  }

  /** Undefined for a sandbox that the cluster's word is about. */
  #restartOf(
    sandbox: Sandbox,
    listings: readonly PlacedPod[],
    now: Circumstances,
  ): number | undefined {
    const [since, former] = [this.#restarted.get(sandbox.id), this.#served.get(sandbox.uid)];
    const hasMoved = listings.some(({ endpoint }) => !sandbox.addresses.includes(endpoint.address));
    if (since === undefined) {
      const isNew = hasMoved || listings.some(now.predatesBoot) || former && former !== sandbox.id;
      return isNew ? performance.now() : undefined;
    }
    const isVouchedFor = now.isConnected && !hasMoved &&
      performance.now() - since > VOUCHED_AFTER_MS &&
      !listings.some(now.predatesBoot);
    return isVouchedFor ? undefined : since;
  }

  #silent({ id, addresses }: Sandbox, listings: readonly PlacedPod[]): PodReport["silent"] {
    return listings.flatMap(({ endpoint, tcpPorts }) => {
      const address = addressNow(endpoint, addresses);
      return address ? tcpPorts.map((port) => ({ address, port })) : [];
    }).filter((destination) => !this.#listening.hasBegun(id, destination));
  }

  /** An entry that is merely missing proves nothing: the folder may be the wrong one. */
  #withoutSandbox(pod: PlacedPod, now: Circumstances): Override | undefined {
    const { address, uid, state } = pod.endpoint;
    const tenant = this.#byAddress.get(address);
    if (tenant && !isStaticPodUid(tenant.uid)) return { heldBack: "address taken" };
    const isVouchedFor = now.isConnected && state !== "unready";
    const isGone = now.predatesBoot(pod) || this.#served.has(uid!) && !isVouchedFor;
    return isGone ? { heldBack: "no sandbox" } : undefined;
  }
}
