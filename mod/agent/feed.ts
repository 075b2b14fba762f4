import { type AppliedChange, ClusterState } from "../../rules/model/cluster_state.ts";
import type { Kind, Node, Problem } from "../../rules/model/objects.ts";
import { type Host, type Sightings, sightingsOf } from "../../rules/model/primary_address.ts";
import type { Settings } from "../config/settings.ts";
import { clusterIdentity, sameCluster } from "../sources/cluster/identity.ts";
import { openSource } from "../sources/open.ts";
import type { Source, SourceStatus } from "../sources/source.ts";
import { isThisBootMarked, markThisBoot } from "../state/boot_mark.ts";
import { SightingsFile } from "../state/sightings_file.ts";
import { StateFile } from "../state/state_file.ts";
import { Queue } from "./queue.ts";

/** The state of one cluster as one node knows it: first from disk, then from the source. */
export class Feed {
  readonly nodeName: string;
  readonly isCluster: boolean;
  readonly queue: Queue;
  readonly store: StateFile;
  state = new ClusterState();
  /** This node's, or its last version once it has been deleted. */
  node?: Node;
  /** Set while the state is what the last run saved. */
  saved?: { readonly savedAt: number; readonly rebooted: boolean };
  readonly #settings: Settings;
  /** Without a `cluster` for as long as the authority has not been read. */
  readonly #identity: { node: string; cluster?: string };
  readonly #arrived: (kind: Kind, count: number) => void;
  readonly #sightingsFile: SightingsFile;
  #sightings?: Sightings;
  readonly #closing = new AbortController();
  /** Delivered to the state, but not yet in the kernel. */
  #uncommitted: AppliedChange[] = [];
  #source?: Source;
  /** Found in saved state, before there was a source to tell. */
  readonly #unreported: Problem[] = [];
  #hasConfirmed = false;
  #wasConnected = false;

  /** Throws for a bad kubeconfig, and touches nothing. */
  constructor(settings: Settings, arrived: (kind: Kind, count: number) => void) {
    this.#settings = settings;
    this.nodeName = settings.rules.nodeName;
    this.isCluster = !settings.manifests;
    this.#arrived = arrived;
    this.queue = new Queue(arrived);
    this.#sightingsFile = new SightingsFile(settings.savedState.directory);
    const cluster = this.isCluster ? clusterIdentity(settings.cluster) : "manifests";
    this.#identity = { node: this.nodeName, cluster };
    this.store = new StateFile(settings.savedState, this.#identity, () => this.state.objects());
  }

  /** Whether these settings would need another feed. */
  differsFrom(settings: Settings): boolean {
    const essentials = ({ manifests, cluster, rules, savedState }: Settings): string =>
      JSON.stringify([manifests, cluster, rules.nodeName, savedState.directory]);
    return essentials(settings) !== essentials(this.#settings);
  }

  get status(): SourceStatus | undefined {
    return this.#source?.status();
  }

  get currentAt(): number | undefined {
    return this.#hasConfirmed ? this.status?.lastContact : this.saved?.savedAt;
  }

  /** Whether the source has answered in this boot, so that the kernel's rules may be the newer. */
  get wasConfirmedInThisBoot(): boolean {
    return !this.saved?.rebooted || isThisBootMarked(this.#settings.runtimeDirectory);
  }

  loadSaved(): void {
    const saved = this.store.open();
    if (!saved) return;
    this.state = new ClusterState(saved.objects);
    this.node = this.state.nodes.get(this.nodeName);
    this.saved = { savedAt: saved.savedAt, rebooted: saved.rebooted };
  }

  /** Notes where the host has the Node's addresses now, and returns all that is known of that. */
  sightings(host: Host): Sightings {
    if (this.#sightings === undefined) {
      const kept = this.#sightingsFile.read();
      this.#sightings = kept === undefined && this.saved ? [] : kept ?? null;
    }
    // Manifests that name no Node mean it; a cluster's Node may only have been deleted.
    if (!this.isCluster && !this.node?.addresses.length) this.#sightings = [];
    else if (this.#sightings || this.node || this.queue.hasListed("Node")) {
      this.#sightings = sightingsOf(this.node, host, this.#sightings ?? []);
    }
    this.#sightingsFile.save(this.#sightings);
    return this.#sightings;
  }

  /** Ends on `close`. */
  async follow(kernelHasRules: () => boolean): Promise<void> {
    this.#source = await openSource(
      this.#settings,
      () => this.saved ? this.state.objects() : kernelHasRules() ? undefined : [],
    );
    for (const problem of this.#unreported.splice(0)) this.report(problem);
    await this.#source.watch(this.queue, this.#closing.signal);
  }

  /** Brings the state up to date with what has arrived, and returns what changed. */
  catchUp(): AppliedChange[] {
    if (!this.#identity.cluster) this.#followAuthority();
    const changes = this.queue.deliverTo(this.state);
    if (this.queue.isComplete) this.saved = undefined;
    this.node = this.state.nodes.get(this.nodeName) ?? (this.isCluster ? this.node : undefined);
    // Left over only while commits fail, and then an object's latest version is enough.
    const all = this.#uncommitted.concat(changes);
    this.#uncommitted = all.length === changes.length
      ? all
      : [...new Map(all.map((change) => [`${change.kind} ${change.key}`, change])).values()];
    return changes;
  }

  /** The kernel now holds the state as of the last `catchUp`. Returns what is new to it. */
  committed(): AppliedChange[] {
    if (this.saved) return [];
    const changes = this.#uncommitted.splice(0);
    if (this.#hasConfirmed) {
      this.store.record(changes.map(({ kind, key, object }) => ({ kind, key, object })));
    } else {
      // The store compares the first full list with its file by itself.
      this.store.confirm();
      markThisBoot(this.#settings.runtimeDirectory);
      this.#hasConfirmed = true;
    }
    return changes;
  }

  /** Nothing is written while idle, so the saved state's age is noted when contact ends. */
  noteContact(): void {
    const connected = this.status?.connected ?? false;
    if (this.#wasConnected && !connected) this.#markCurrent();
    const isBack = connected && !this.#wasConnected;
    if (isBack && this.isCluster || !this.#identity.cluster) this.#followAuthority();
    this.#wasConnected = connected;
  }

  report(problem: Problem): void {
    if (this.#source) this.#source.report(problem, this.state.services.get(problem.service)?.uid);
    else this.#unreported.push(problem);
  }

  async close(): Promise<void> {
    if (this.#wasConnected) this.#markCurrent();
    this.#closing.abort();
    await Promise.all([this.store.close(), this.#sightingsFile.flush()]);
  }

  /** Or state saved after a rotation of the cluster's CA would seem to be another cluster's. */
  #followAuthority(): void {
    const known = this.#identity.cluster;
    try {
      this.#identity.cluster = clusterIdentity(this.#settings.cluster) ?? known;
    } catch {
      // The source reports a broken kubeconfig.
    }
    if (!known && this.#identity.cluster) this.#checkSavedState(this.#identity.cluster);
  }

  /** It was taken on trust, while nothing could tell whose it is. */
  #checkSavedState(cluster: string): void {
    if (!this.saved || sameCluster(cluster, this.store.savedCluster ?? "")) return;
    // Opened again, the store sets it aside and says why.
    this.store.open();
    this.state = new ClusterState();
    this.node = undefined;
    this.#arrived("Service", 0);
  }

  #markCurrent(): void {
    const at = this.currentAt;
    if (this.#hasConfirmed && at !== undefined) this.store.markCurrent(at);
  }
}
