/**
 * Follows the other Nodes that matter here: those that share with this one the site's label, or a
 * label that a Service's topology keys name. It stands between the reflectors and the sink, to
 * learn which those are.
 */
import type { ClusterObject, Kind, Node, ObjectChange } from "../../../rules/model/mod.ts";
import { distinct, labelValue, needsNodes, sameJson } from "../../../rules/model/mod.ts";
import type { Sink } from "../source.ts";
import type { Reflector } from "./reflector.ts";
import { neighboursWith, type Resource } from "./resources.ts";

export interface NeighbourOptions {
  readonly sink: Sink;
  readonly nodeName: string;
  readonly siteLabel?: string;
  readonly patienceMs: number;
  /** Makes a reflector and sets it going. `onFailure` is told of each failed request. */
  start(resource: Resource, sink: Sink, onFailure: () => void): Reflector;
}

interface Group {
  readonly reflector: Reflector;
  readonly resume: () => void;
  /** Absent until listed. */
  nodes?: Map<string, ClusterObject>;
}

/** As `key=value`. A label that this node lacks matches no Node. */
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

export class Neighbours implements Sink {
  readonly #groups = new Map<string, Group>();
  /** Of the Services that have any. */
  readonly #topologyKeys = new Map<string, readonly string[]>();
  /** How many Services name each key. */
  readonly #keyCounts = new Map<string, number>();
  #own?: Node;
  /** A deleted Node's labels stay in force. */
  #lastOwn?: Node;

  constructor(private readonly options: NeighbourOptions) {}

  get reflectors(): Reflector[] {
    return Array.from(this.#groups.values(), ({ reflector }) => reflector);
  }

  replace(kind: Kind, objects: readonly ClusterObject[]): void {
    if (kind === "Node") {
      this.#setOwn(objects[0] as Node | undefined);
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
    for (const { resume } of this.#groups.values()) resume();
  }

  #setOwn(node: Node | undefined): boolean {
    this.#own = node;
    this.#lastOwn = node ?? this.#lastOwn;
    return this.#regroup();
  }

  /** Returns whether they have changed. */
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

  /** Returns whether a group has been dropped. */
  #regroup(): boolean {
    const keys = Object.keys(this.#lastOwn?.labels ?? {}).filter((key) => this.#keyCounts.has(key));
    const wanted = labelsToFollow(this.#lastOwn, this.options.siteLabel, keys);
    for (const label of wanted) if (!this.#groups.has(label)) this.#addGroup(label);
    const dropped = [...this.#groups].filter(([label]) => !wanted.includes(label));
    for (const [label, { reflector, resume }] of dropped) {
      this.#groups.delete(label);
      reflector.stop();
      resume();
    }
    return dropped.length > 0;
  }

  /** The sink waits for its list: until then a Service would seem to have no endpoint nearby. */
  #addGroup(label: string): void {
    const { nodeName, patienceMs, sink, start } = this.options;
    const endPause = this.pause();
    const timer = setTimeout(() => resume(), patienceMs);
    const resume = (): void => {
      clearTimeout(timer);
      endPause();
    };
    const isFollowed = (): boolean => this.#groups.get(label) === group;
    const groupSink: Sink = {
      replace: (_, nodes) => {
        if (!isFollowed()) return;
        group.nodes = new Map(nodes.map((node) => [node.key, node]));
        this.#replaceNodes();
        resume();
      },
      change: (change) => {
        if (!isFollowed()) return;
        if (change.object) group.nodes!.set(change.key, change.object);
        else group.nodes!.delete(change.key);
        sink.change({ ...change, object: change.object ?? this.#find(change.key) });
      },
      pause: () => this.pause(),
    };
    const reflector = start(neighboursWith(label, nodeName), groupSink, resume);
    const group: Group = { reflector, resume };
    this.#groups.set(label, group);
  }

  #find(name: string): ClusterObject | undefined {
    return this.#groups.values().map(({ nodes }) => nodes?.get(name)).find(Boolean);
  }

  #replaceNodes(): void {
    const others = this.#groups.values().flatMap(({ nodes }) => nodes?.values() ?? []);
    const nodes = [...this.#own ? [this.#own] : [], ...others];
    this.options.sink.replace("Node", nodes, (known) => this.#isYetToBeListed(known as Node));
  }

  /** What was saved of a group stands until its list is in. */
  #isYetToBeListed({ key, labels = {} }: Node): boolean {
    return key !== this.options.nodeName &&
      Object.entries(labels).some(([name, value]) => {
        const group = this.#groups.get(`${name}=${value}`);
        return group && !group.nodes;
      });
  }
}
