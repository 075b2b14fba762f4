/**
 * Compares this node's sandboxes with the endpoints that the cluster lists here. It gives the
 * overrides for pods that have moved, gone or not begun to listen, and the reports for peers.
 */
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
import { ListenChecks } from "./listening.ts";

/**
 * By this time a kubelet has reported a restart, so "ready" in the cluster refers to the new
 * sandbox.
 */
const CONFIRMED_AFTER_MS = 60_000;

interface Circumstances {
  readonly isConnected: boolean;
  /** Whether the pod's listed address is from before this node's boot, and is unconfirmed. */
  predatesBoot(pod: PlacedPod): boolean;
}

/** The last sandbox that a listed pod was seen in, and when that disappeared, if it has. */
interface Served {
  readonly id: string;
  readonly goneAt?: number;
}

export class LocalPods {
  /**
   * Whether the result of `overrides` may change with time alone, so that it must be called again.
   */
  isUnsettled = false;
  #sandboxes: readonly Sandbox[] = [];
  #byUid = new Map<string | undefined, Sandbox>();
  /** The sandboxes of static pods, whose UID is not the cluster's, and those with no UID. */
  #byName = new Map<string | undefined, Sandbox>();
  #byAddress = new Map<string, Sandbox>();
  #served = new Map<string, Served>();
  /** When each restarted sandbox was found, by ID, until the cluster has caught up with it. */
  #restarted = new Map<string, number>();
  /** The reports by UID, but only those that `#byUid` could not give. */
  #reports = new Map<string, PodReport>();
  readonly #listening: ListenChecks;

  /** `reportsChanged` is called when a peer might get another answer. */
  constructor(changed: () => void, private readonly reportsChanged: () => void) {
    this.#listening = new ListenChecks(changed);
  }

  get sandboxCount(): number {
    return this.#sandboxes.length;
  }

  /** Whether the runtime has said anything that could contradict the cluster. */
  get knowsAny(): boolean {
    return this.#sandboxes.length + this.#served.size + this.#reports.size > 0;
  }

  setSandboxes(sandboxes: readonly Sandbox[]): void {
    // Pods end one at a time. If all vanish at once, the folder was emptied and they still run.
    if (!sandboxes.length && this.#sandboxes.length > 1) this.#served.clear();
    this.#sandboxes = sandboxes;
    this.#byUid = new Map(sandboxes.filter(hasClusterUid).map((each) => [each.uid, each]));
    this.#byName = new Map(
      sandboxes.filter((each) => each.name && !hasClusterUid(each))
        .map((each) => [each.name, each]),
    );
    this.#byAddress = new Map(sandboxes.flatMap((each) => each.addresses.map((a) => [a, each])));
    this.reportsChanged();
  }

  /** Call this when the cache's location changes, or it is turned off. */
  forget(): void {
    this.#served.clear();
    this.setSandboxes([]);
  }

  /**
   * What to tell a peer about a pod. For a listed pod this is as of the last call of `overrides`.
   */
  report(uid: string): PodReport | undefined {
    const sandbox = this.#byUid.get(uid);
    return this.#reports.get(uid) ?? (sandbox && { addresses: sandbox.addresses });
  }

  /**
   * Only a sandbox with a cluster UID counts. Any other could be the very pod that the peer is
   * asking about.
   */
  isOccupied(address: string): boolean {
    const occupant = this.#byAddress.get(address);
    return occupant !== undefined && hasClusterUid(occupant);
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
      const since = sandbox && this.#restartedAt(sandbox, former, listings, now);
      if (since !== undefined) restarted.set(sandbox!.id, since);

      const silent = since === undefined ? [] : this.#closedPorts(sandbox!, listings);
      const report = sandbox && { addresses: sandbox.addresses, silent };
      if (report && (silent.length || sandbox.uid !== uid)) reports.set(uid, report);
      for (const pod of listings) {
        const override = report
          ? overrideFrom(pod, report)
          : this.#withoutSandbox(pod, served.get(uid), now);
        if (override && (contradictsCluster(override) || now.predatesBoot(pod))) {
          overrides.push([podKey(pod.endpoint), override]);
        }
        // A pod that is unconfirmed only because of the reboot is unknown, so do not report it
        // gone.
        const isKnownGone = !report && override && override.unconfirmed !== "reboot";
        if (isKnownGone) reports.set(uid, { addresses: [] });
      }
    }
    const hasChanged = !sameJson([...reports], [...this.#reports]);
    [this.#served, this.#restarted, this.#reports] = [served, restarted, reports];
    this.isUnsettled ||= restarted.size > 0;
    this.#listening.forgetUnasked();
    if (hasChanged) this.reportsChanged();
    return overrides;
  }

  settle(): Promise<void> {
    return this.#listening.settle();
  }

  close(): void {
    this.#listening.close();
  }

  /**
   * Returns when a restarted sandbox was found, or undefined if the readiness that the cluster
   * lists applies to this sandbox.
   */
  #restartedAt(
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
    const isConfirmed = now.isConnected && !hasMoved &&
      performance.now() - since > CONFIRMED_AFTER_MS &&
      !listings.some(now.predatesBoot);
    return isConfirmed ? undefined : since;
  }

  #closedPorts({ id, addresses }: Sandbox, listings: readonly PlacedPod[]): Destination[] {
    return listings.flatMap(({ endpoint, tcpPorts }) => {
      const address = addressNow(endpoint, addresses);
      return address ? tcpPorts.map((port) => ({ address, port })) : [];
    }).filter((destination) => !this.#listening.isListening(id, destination));
  }

  /**
   * A missing entry alone does not show that the pod is gone, since the folder may be the wrong
   * one.
   */
  #withoutSandbox(
    pod: PlacedPod,
    served: Served | undefined,
    now: Circumstances,
  ): Override | undefined {
    const occupant = this.#byAddress.get(pod.endpoint.address);
    const isAnother = occupant && (hasClusterUid(occupant) || occupant.name && podNameOf(pod));
    if (isAnother) return { unconfirmed: "address taken" };
    if (now.predatesBoot(pod)) {
      return { unconfirmed: this.#sandboxes.length ? "no sandbox" : "reboot" };
    }
    if (!served) return undefined;
    // If the kubelet still reports the pod ready after so long, only its cache file was deleted.
    const isConfirmed = now.isConnected && pod.endpoint.state !== "unready" &&
      performance.now() - served.goneAt! > CONFIRMED_AFTER_MS;
    this.isUnsettled ||= !isConfirmed && pod.endpoint.state !== "unready";
    return isConfirmed ? undefined : { unconfirmed: "no sandbox" };
  }
}
