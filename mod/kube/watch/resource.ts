/** A collection to list and watch, and where its objects are delivered. */
import type { KubernetesObject } from "@kubernetes/client-node";
import {
  type ClusterObject,
  type Kind,
  namespacedKey,
  type ObjectChange,
  type Spares,
} from "../../../rules/model/mod.ts";
import { describeError, log } from "../../log/mod.ts";
import { StatusError } from "../failure.ts";
import type { Message } from "../protobuf.ts";

export type Query = Readonly<Record<string, string | number | undefined>>;

export interface Resource {
  readonly kind: Kind;
  /** As RBAC names it. */
  readonly name: string;
  readonly path: string;
  readonly selectors: Query;
  readonly namespaced?: true;
  /** No rules are made until it is listed. The other kinds only refine them. */
  readonly essential?: true;
  /** Older clusters lack it, and older roles do not grant it. */
  readonly optional?: true;
  /** It is cheaper to list again now and then than to wake for a bookmark each minute. */
  readonly noBookmarks?: true;
  /** A peer's Node. Its watch is always long, since the others show that the link lives. */
  readonly isPeer?: true;
  readonly message: Message;
  fromApi(api: KubernetesObject): ClusterObject | undefined;
}

/** Where a source delivers. The calls are synchronous, and cheap for what has not changed. */
export interface Sink {
  /** A full list: whatever else of this kind was known is gone. Each kind starts with one. */
  replace(kind: Kind, objects: readonly ClusterObject[], spares?: Spares): void;
  change(change: ObjectChange): void;
  /** This kind's first list is not to be waited for: what is known of it stands until then. */
  goOnWithout?(kind: Kind): void;
  /** What is delivered makes sense only with what is to come. Returns the call that ends this. */
  pause?(): () => void;
  /** What is about to be delivered happened while we were out of contact. */
  missed?(): void;
  /** The source's status may be worse than it was. */
  statusChanged?(): void;
}

export function pathOf({ path, selectors }: Resource, query: Query): string {
  const pairs = Object.entries({ ...selectors, ...query })
    .filter(([, value]) => value !== undefined)
    .map(([name, value]) => `${name}=${encodeURIComponent(value!)}`);
  return pairs.length ? `${path}?${pairs.join("&")}` : path;
}

export function keyOf({ namespaced }: Resource, { metadata }: KubernetesObject): string {
  return namespaced ? namespacedKey(metadata) : metadata?.name ?? "";
}

/** Undefined for an object that is not a proxy's business, or that cannot be read. */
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

export function isAbsent({ optional }: Resource, error: unknown): boolean {
  return !!optional && error instanceof StatusError && (error.code === 403 || error.code === 404);
}
