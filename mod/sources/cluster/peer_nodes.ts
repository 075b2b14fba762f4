/**
 * Watches the other Nodes that this node needs: its peers, and those that share its site label or a
 * label in a Service's topology keys. It sits between the reflectors and the sink, so that it can
 * see from this node's Node and from the Services which labels those are.
 */
import {
  type ClusterObject,
  distinct,
  type Kind,
  labelValue,
  needsNodes,
  type Node,
  type ObjectChange,
  sameJson,
} from "../../../rules/model/mod.ts";
import type { Reflector } from "../../kube/watch/reflector.ts";
import type { Resource, Sink } from "../../kube/watch/resource.ts";
import { PeerRows } from "./peer_rows.ts";
import { nodeNamed, peersWith, type ReportedNode } from "./resources.ts";

interface PeerNodeOptions {
  readonly sink: Sink;
  readonly nodeName: string;
  readonly siteLabel?: string;
  /** The longest that commits are paused for a new list. */
  readonly timeoutMs: number;
  /** Creates a reflector and starts it. `onFailure` is called for each failed request. */
  start(resource: Resource, sink: Sink, onFailure: () => void): Reflector;
}

/** The Nodes that one watch covers. */
interface Selection {
  readonly resource: Resource;
  includes(node: Node): boolean;
}

interface Group extends Selection {
  readonly reflector: Reflector;
  readonly rows?: PeerRows;
  readonly resume: () => void;
  /** This is undefined until the first list arrives. */
  nodes?: Map<string, ClusterObject>;
}

/** Returns the labels as `key=value`. A key that this node lacks is left out. */
export function labelsToFollow(
  own: Node | undefined,
  siteLabel: string | undefined,
  topologyKeys: readonly string[],
): string[] {
  return distinct([...siteLabel ? [siteLabel] : [], ...topologyKeys.filter(needsNodes)])
    .flatMap((key) => {
      const value = labelValue(own?.labels, key);
      return value === undefined ? [] : [`${key}=${value}`];
    });
}

export class PeerNodes implements Sink {
  readonly #groups = new Map<string, Group>();
  /** The topology keys of each Service that has any. */
  readonly #topologyKeys = new Map<string, readonly string[]>();
  /** How many Services name each key. */
  readonly #keyCounts = new Map<string, number>();
  #own?: Node;
  /** This outlives the deletion of the Node, so that its labels still apply. */
  #lastOwn?: Node;
  #peers: readonly string[] = [];
  #awaited: readonly string[] = [];
  #hasListedOwn = false;
  readonly #heartbeats = new Map<string, number>();

  constructor(private readonly options: PeerNodeOptions) {}

  get reflectors(): Reflector[] {
    return Array.from(this.#groups.values(), ({ reflector }) => reflector);
  }

  followPeers(names: readonly string[]): void {
    this.#peers = names;
    if (this.#hasListedOwn && this.#regroup()) this.#replaceNodes();
  }

  awaitReports(names: readonly string[]): void {
    this.#awaited = names;
    for (const { rows } of this.#groups.values()) rows?.catchUp();
  }

  heartbeat(name: string): number | undefined {
    return this.#heartbeats.get(name);
  }

  replace(kind: Kind, objects: readonly ClusterObject[]): void {
    if (kind === "Node") {
      this.#setOwn(this.#stripHeartbeat(objects[0]));
      this.#hasListedOwn = true;
      return this.#replaceNodes();
    }
    if (kind === "Service") {
      this.#topologyKeys.clear();
      this.#keyCounts.clear();
      for (const object of objects) this.#noteKeys(object.key, object);
      if (this.#regroup()) this.#replaceNodes();
    }
    this.options.sink.replace(kind, objects);
  }

  change(change: ObjectChange): void {
    if (change.kind === "Node") change = { ...change, object: this.#stripHeartbeat(change.object) };
    const { kind, key, object } = change;
    const hasDroppedGroup = kind === "Node"
      ? this.#setOwn(object as Node | undefined)
      : kind === "Service" && this.#noteKeys(key, object) && this.#regroup();
    if (hasDroppedGroup) this.#replaceNodes();
    this.options.sink.change(change);
  }

  goOnWithout(kind: Kind): void {
    this.options.sink.goOnWithout?.(kind);
  }

  pause(): () => void {
    return this.options.sink.pause?.() ?? ((): void => {});
  }

  missed(): void {
    this.options.sink.missed?.();
  }

  close(): void {
    for (const group of this.#groups.values()) endPauses(group);
  }

  /** Strips the heartbeat, or else each one would change the Node and cause a write to disk. */
  #stripHeartbeat(object: ClusterObject | undefined): Node | undefined {
    if (!object) return undefined;
    const { heartbeat, ...node } = object as ReportedNode;
    this.#heartbeats.set(node.key, heartbeat);
    return node;
  }

  #setOwn(node: Node | undefined): boolean {
    this.#own = node;
    this.#lastOwn = node ?? this.#lastOwn;
    return this.#regroup();
  }

  /** Records a Service's topology keys, and returns whether they have changed. */
  #noteKeys(service: string, object?: ClusterObject): boolean {
    const keys = object?.kind === "Service" ? object.topologyKeys : undefined;
    const former = this.#topologyKeys.get(service);
    if (sameJson(keys, former)) return false;
    for (const key of former ?? []) this.#count(key, -1);
    for (const key of keys ?? []) this.#count(key, 1);
    if (keys) this.#topologyKeys.set(service, keys);
    else this.#topologyKeys.delete(service);
    return true;
  }

  #count(key: string, change: number): void {
    const count = (this.#keyCounts.get(key) ?? 0) + change;
    if (count) this.#keyCounts.set(key, count);
    else this.#keyCounts.delete(key);
  }

  /** Starts and stops watches to match what is needed now. Returns whether any was stopped. */
  #regroup(): boolean {
    const keys = Object.keys(this.#lastOwn?.labels ?? {}).filter((key) => this.#keyCounts.has(key));
    const { siteLabel, nodeName } = this.options;
    const wanted = new Map<string, Selection>([
      ...labelsToFollow(this.#lastOwn, siteLabel, keys)
        .map((label) => [label, withLabel(label, nodeName)] as const),
      ...this.#peers.map((name) => [name, withName(name)] as const),
    ]);
    for (const [id, selection] of wanted) if (!this.#groups.has(id)) this.#addGroup(id, selection);
    const dropped = [...this.#groups].filter(([id]) => !wanted.has(id));
    for (const [id, group] of dropped) {
      this.#groups.delete(id);
      group.reflector.stop();
      endPauses(group);
    }
    for (const { rows } of this.#groups.values()) rows?.catchUp();
    return dropped.length > 0;
  }

  #addGroup(id: string, selection: Selection): void {
    const { timeoutMs, sink, start } = this.options;
    // Pause commits until the list arrives, or a Service would seem to have no endpoint nearby. A
    // newly discovered peer needs no pause, because no rule depends on it yet.
    const endPause = selection.resource.isPeer && this.#hasListedOwn ? undefined : this.pause();
    const timer = setTimeout(() => resume(), timeoutMs);
    const resume = (): void => {
      clearTimeout(timer);
      endPause?.();
    };
    const isFollowed = (): boolean => this.#groups.get(id) === group;
    const groupSink: Sink = {
      replace: (_, nodes) => {
        if (!isFollowed()) return;
        group.nodes = new Map(nodes.map((node) => [node.key, this.#stripHeartbeat(node)!]));
        this.#replaceNodes();
        endPauses(group);
      },
      change: (change) => {
        if (!isFollowed()) return;
        const object = this.#stripHeartbeat(change.object);
        if (object) group.nodes!.set(change.key, object);
        else group.nodes!.delete(change.key);
        sink.change({ ...change, object: object ?? this.#find(change.key) });
        rows?.delivered();
      },
      pause: () => this.pause(),
    };
    const rows = selection.resource.isPeer && new PeerRows({
      quietNode: () => this.#quietNode(id),
      skipped: () => this.#heartbeats.delete(id),
      relist: () => reflector.relistNow(),
      pause: () => this.pause(),
      presumeUnknown: (version) => {
        const { readySince: _, ...last } = group.nodes!.get(id) as Node;
        const object: Node = { ...last, unheard: true };
        group.nodes!.set(id, object);
        sink.change({ kind: "Node", key: id, object, version });
      },
    });
    const reflector = start({ ...selection.resource, rows }, groupSink, resume);
    const group: Group = { ...selection, reflector, rows, resume };
    this.#groups.set(id, group);
  }

  /** A row has no labels, so rows will not do while any label decides where traffic goes. */
  #quietNode(peer: string): Node | undefined {
    const needsLabels = this.#groups.values().some(({ resource }) => !resource.isPeer);
    if (needsLabels || this.#awaited.includes(peer)) return undefined;
    return this.#groups.get(peer)?.nodes?.get(peer) as Node | undefined;
  }

  #find(name: string): ClusterObject | undefined {
    return this.#groups.values().map(({ nodes }) => nodes?.get(name)).find(Boolean);
  }

  #replaceNodes(): void {
    const others = this.#groups.values().flatMap(({ nodes }) => nodes?.values() ?? []);
    const nodes = [...this.#own ? [this.#own] : [], ...others];
    const names = new Set(nodes.map(({ key }) => key));
    for (const name of this.#heartbeats.keys()) if (!names.has(name)) this.#heartbeats.delete(name);
    this.options.sink.replace("Node", nodes, (known) => this.#isYetToBeListed(known as Node));
  }

  /** A Node from the saved state is kept until the list that covers it has arrived. */
  #isYetToBeListed(node: Node): boolean {
    return node.key !== this.options.nodeName &&
      this.#groups.values().some((group) => !group.nodes && group.includes(node));
  }
}

function endPauses({ resume, rows }: Group): void {
  resume();
  rows?.delivered();
}

function withLabel(label: string, nodeName: string): Selection {
  const [key, value] = label.split("=");
  return {
    resource: peersWith(label, nodeName),
    includes: ({ labels }) => labelValue(labels, key) === value,
  };
}

function withName(name: string): Selection {
  return {
    resource: { ...nodeNamed(name), isPeer: true, noBookmarks: true },
    includes: ({ key }) => key === name,
  };
}
