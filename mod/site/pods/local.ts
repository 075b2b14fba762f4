/** This node's pods, by its container runtime's word. */
import { sameJson } from "../../../rules/model/mod.ts";
import { type Override, podKey } from "../../../rules/select/mod.ts";
import {
  addressNow,
  contradictsCluster,
  hasClusterUid,
  overrideFrom,
  type PlacedPod,
  podNameOf,
  type PodReport,
  type Sandbox,
} from "../../../rules/site/mod.ts";
import type { Destination } from "../../linux/sockets/connect.ts";
import { Listening } from "./listening.ts";

/** By then a kubelet has told the cluster of a restart, and its "ready" is of the new sandbox. */
const VOUCHED_AFTER_MS = 60_000;

export interface Circumstances {
  readonly isConnected: boolean;
  /** Whether its listed address is from before this node's boot, with nobody to confirm it. */
  predatesBoot(pod: PlacedPod): boolean;
}

/** The sandbox that a listed pod was last known to be serving from, and since when it has gone. */
interface Served {
  readonly id: string;
  readonly goneAt?: number;
}

export class OwnPods {
  /** Whether time alone may change what `overrides` says. */
  isUnsettled = false;
  #sandboxes: readonly Sandbox[] = [];
  #byUid = new Map<string | undefined, Sandbox>();
  /** Those that the cluster knows by another UID, or that have none. */
  #byName = new Map<string | undefined, Sandbox>();
  #byAddress = new Map<string, Sandbox>();
  #served = new Map<string, Served>();
  /** When each sandbox that nobody has vouched for was found. */
  #restarted = new Map<string, number>();
  /** Only those that say more than the sandbox of that UID does. */
  #reports = new Map<string, PodReport>();
  readonly #listening: Listening;

  /** `reportsChanged` is called when a peer might get another answer. */
  constructor(changed: () => void, private readonly reportsChanged: () => void) {
    this.#listening = new Listening(changed);
  }

  get sandboxCount(): number {
    return this.#sandboxes.length;
  }

  /** Whether the runtime has said anything that could contradict the cluster. */
  get knowsAny(): boolean {
    return this.#sandboxes.length + this.#served.size + this.#reports.size > 0;
  }

  setSandboxes(sandboxes: readonly Sandbox[]): void {
    // Pods end one by one, so somebody has emptied the folder, and they are still running.
    if (!sandboxes.length && this.#sandboxes.length > 1) this.#served.clear();
    this.#sandboxes = sandboxes;
    this.#byUid = new Map(sandboxes.filter(hasClusterUid).map((each) => [each.uid, each]));
    this.#byName = new Map(
      sandboxes.filter((each) => each.name && !hasClusterUid(each)).map((
        each,
      ) => [each.name, each]),
    );
    this.#byAddress = new Map(sandboxes.flatMap((each) => each.addresses.map((a) => [a, each])));
    this.reportsChanged();
  }

  /** Another cache is to be followed, or none. */
  forget(): void {
    this.#served.clear();
    this.setSandboxes([]);
  }

  /** As of the last `overrides`, for the pods that were in it. */
  report(uid: string): PodReport | undefined {
    const sandbox = this.#byUid.get(uid);
    return this.#reports.get(uid) ?? (sandbox && { addresses: sandbox.addresses });
  }

  /** Only by a pod that would have been found by its UID, were it the one that is asked about. */
  isOccupied(address: string): boolean {
    const tenant = this.#byAddress.get(address);
    return tenant !== undefined && hasClusterUid(tenant);
  }

  overrides(pods: readonly PlacedPod[], now: Circumstances): [string, Override][] {
    const overrides: [string, Override][] = [];
    const [served, restarted] = [new Map<string, Served>(), new Map<string, number>()];
    const reports = new Map<string, PodReport>();
    this.isUnsettled = false;
    for (const [uid, listings] of Map.groupBy(pods, ({ endpoint }) => endpoint.uid)) {
      if (!uid) {
        const old = listings.filter(now.predatesBoot);
        for (const { endpoint } of old) {
          overrides.push([podKey(endpoint), { unconfirmed: "reboot" }]);
        }
        continue;
      }
      const sandbox = this.#byUid.get(uid) ?? this.#byName.get(podNameOf(listings[0]));
      const former = this.#served.get(uid);
      if (sandbox) served.set(uid, { id: sandbox.id });
      else if (former) served.set(uid, { goneAt: performance.now(), ...former });
      const since = sandbox && this.#restartOf(sandbox, former, listings, now);
      if (since !== undefined) restarted.set(sandbox!.id, since);

      const silent = since === undefined ? [] : this.#silent(sandbox!, listings);
      const report = sandbox && { addresses: sandbox.addresses, silent };
      if (report && (silent.length || sandbox.uid !== uid)) reports.set(uid, report);
      for (const pod of listings) {
        const override = report
          ? overrideFrom(pod, report)
          : this.#withoutSandbox(pod, served.get(uid), now);
        if (override && (contradictsCluster(override) || now.predatesBoot(pod))) {
          overrides.push([podKey(pod.endpoint), override]);
        }
        // Of a pod that is only unconfirmed, the node knows nothing.
        const isKnownGone = !report && override && override.unconfirmed !== "reboot";
        if (isKnownGone) reports.set(uid, { addresses: [] });
      }
    }
    const isNews = !sameJson([...reports], [...this.#reports]);
    [this.#served, this.#restarted, this.#reports] = [served, restarted, reports];
    this.isUnsettled ||= restarted.size > 0;
    this.#listening.forgetUnasked();
    if (isNews) this.reportsChanged();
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
    former: Served | undefined,
    listings: readonly PlacedPod[],
    now: Circumstances,
  ): number | undefined {
    const since = this.#restarted.get(sandbox.id);
    const hasMoved = listings.some(({ endpoint }) => !sandbox.addresses.includes(endpoint.address));
    if (since === undefined) {
      const isNew = hasMoved || listings.some(now.predatesBoot) ||
        former && former.id !== sandbox.id;
      return isNew ? performance.now() : undefined;
    }
    const isVouchedFor = now.isConnected && !hasMoved &&
      performance.now() - since > VOUCHED_AFTER_MS &&
      !listings.some(now.predatesBoot);
    return isVouchedFor ? undefined : since;
  }

  #silent({ id, addresses }: Sandbox, listings: readonly PlacedPod[]): Destination[] {
    return listings.flatMap(({ endpoint, tcpPorts }) => {
      const address = addressNow(endpoint, addresses);
      return address ? tcpPorts.map((port) => ({ address, port })) : [];
    }).filter((destination) => !this.#listening.hasBegun(id, destination));
  }

  /** An entry that is merely missing proves nothing: the folder may be the wrong one. */
  #withoutSandbox(
    pod: PlacedPod,
    served: Served | undefined,
    now: Circumstances,
  ): Override | undefined {
    const tenant = this.#byAddress.get(pod.endpoint.address);
    const isAnother = tenant && (hasClusterUid(tenant) || tenant.name && podNameOf(pod));
    if (isAnother) return { unconfirmed: "address taken" };
    if (now.predatesBoot(pod)) {
      return { unconfirmed: this.#sandboxes.length ? "no sandbox" : "reboot" };
    }
    if (!served) return undefined;
    // A kubelet that still calls it ready after so long knows better: its file was deleted.
    const isVouchedFor = now.isConnected && pod.endpoint.state !== "unready" &&
      performance.now() - served.goneAt! > VOUCHED_AFTER_MS;
    this.isUnsettled ||= !isVouchedFor && pod.endpoint.state !== "unready";
    return isVouchedFor ? undefined : { unconfirmed: "no sandbox" };
  }
}
