/** Describes a collection to list and watch, and the sink that receives its objects. */
import type { KubernetesObject } from "@kubernetes/client-node";
import {
  type ClusterObject,
  type IsOutOfScope,
  type Kind,
  namespacedKey,
  type ObjectChange,
} from "../../../rules/model/mod.ts";
import { describeError, log } from "../../log/mod.ts";
import { StatusError } from "../failure.ts";
import type { Message } from "../protobuf.ts";

export type Query = Readonly<Record<string, string | number | undefined>>;

export interface Collection {
  /** The resource's name as RBAC writes it, such as `endpointslices.discovery.k8s.io`. */
  readonly name: string;
  readonly path: string;
  readonly selectors: Query;
  readonly message: Message;
}

/** A collection whose objects are part of the compact model. */
export interface Resource extends Collection {
  readonly kind: Kind;
  readonly namespaced?: true;
  /** No rules are made until this kind is listed. The other kinds only refine the rules. */
  readonly essential?: true;
  /** Set if older clusters lack the API or older roles deny it. `whenAbsent` is then logged. */
  readonly optional?: { readonly whenAbsent: string };
  /** Set where an occasional relist costs less than waking for a bookmark every minute. */
  readonly noBookmarks?: true;
  /** Set for a peer's Node. Its watches are always long, since the others test the connection. */
  readonly isPeer?: true;
  readonly rows?: RowFilter;
  fromApi(api: KubernetesObject): ClusterObject | undefined;
}

/** Has a collection watched as the rows that `kubectl get -o wide` prints, which are far smaller. */
export interface RowFilter {
  /** Whether the next watch is of rows. */
  readonly isInUse: boolean;
  /** Whether a change can be ignored. If not, the watch ends, and the next one repeats the change. */
  skips(cells: readonly unknown[], version?: number): boolean;
}

/** Receives a source's objects. The calls are synchronous, and cheap for unchanged objects. */
export interface Sink {
  /**
   * Delivers a full list, which replaces all objects of the kind except those out of scope.
   * Each kind starts with one.
   */
  replace(kind: Kind, objects: readonly ClusterObject[], isOutOfScope?: IsOutOfScope): void;
  change(change: ObjectChange): void;
  /** Stops waiting for this kind's first list. What is known of the kind is used until then. */
  goOnWithout?(kind: Kind): void;
  /** Delays commits, because more related changes are coming. Returns the function that resumes. */
  pause?(): () => void;
  /** Says that the changes about to be delivered happened while the source was disconnected. */
  missed?(): void;
  /** Says that the source's status may have become worse. */
  statusChanged?(): void;
  /** Says that the server has given a routine sign of life, such as a bookmark. */
  answered?(): void;
}

export function pathOf({ path, selectors }: Collection, query: Query): string {
  const pairs = Object.entries({ ...selectors, ...query })
    .filter(([, value]) => value !== undefined)
    .map(([name, value]) => `${name}=${encodeURIComponent(value!)}`);
  return pairs.length ? `${path}?${pairs.join("&")}` : path;
}

export function keyOf({ namespaced }: Resource, { metadata }: KubernetesObject): string {
  return namespaced ? namespacedKey(metadata) : metadata?.name ?? "";
}

/** Returns undefined for an object that is malformed, or that a proxy ignores. */
export function modelOf(resource: Resource, api: KubernetesObject): ClusterObject | undefined {
  try {
    return resource.fromApi(api);
  } catch (error) {
    log.warn(`A malformed ${resource.kind} is left out`, {
      name: keyOf(resource, api ?? {}),
      error: describeError(error),
    });
  }
}

/** Whether `error` means that an optional resource is not available in this cluster. */
export function isAbsent({ optional }: Resource, error: unknown): boolean {
  return !!optional && error instanceof StatusError && (error.code === 403 || error.code === 404);
}
