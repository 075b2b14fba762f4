/**
 * Lists and describes the endpoints for which this node overrides what the cluster says, and
 * explains topology choices.
 */
import { ANYWHERE, distinct, TOPOLOGY_ANNOTATION } from "../model/mod.ts";
import type { Ruleset } from "../nft/mod.ts";
import {
  type Backend,
  backendName,
  type Frontend,
  nearnessAt,
  type Reason,
  type Selection,
  type UnconfirmedReason,
} from "../select/mod.ts";
import { listed, withPod } from "./words.ts";

/**
 * For each kind of override, gives the name under which a backend is listed, or false if the
 * override does not apply to it. The keys are those of the JSON of `status`.
 */
const NAMES = {
  nodeDown: (each: Backend) => each.reason === "node down" && each.address,
  nodeFlapping: (each: Backend) => each.reason === "node flapping" && each.address,
  withdrawn: (each: Backend) => each.override === "probe failed" && backendName(each),
  heldBack: (each: Backend) => each.reason === "held back" && each.address,
  held: (each: Backend) => each.reason === "held" && each.address,
  moved: ({ address, endpoint }: Backend) =>
    address !== endpoint.address && `${endpoint.address} -> ${address}`,
  notListening: (each: Backend) => each.reason === "not listening" && backendName(each),
} satisfies Record<string, (backend: Backend) => string | false>;

export type OverrideKind = keyof typeof NAMES;
export const OVERRIDE_KINDS = Object.keys(NAMES) as OverrideKind[];

/** For each reason that an endpoint can be unconfirmed, the cause and then the fix. */
export const UNCONFIRMED_MESSAGES: Readonly<Record<UnconfirmedReason, string>> = {
  "reboot": "This node's pods are held back since its reboot, until its CNI cache lists them or " +
    "its kubelet has reported. Check that --pod-addresses names the runtime's cache, or set " +
    "--trust-saved-pod-addresses if pods keep their addresses.",
  "no sandbox": "Pods that their node does not find running, at an address in the pod ranges, " +
    "are held back. They are served as soon as it finds them.",
  "address taken": "Pods whose listed addresses are now other pods' are held back. They are " +
    "served as soon as they run again.",
  "node silent": "A peer's pods are held back until it says where they are, or its kubelet has " +
    "reported. Check that it is up, and that its agent runs.",
  "peer rebooted": "A peer has rebooted, and its pods are held back until its CNI cache lists " +
    "them or its kubelet has reported. `edgeproxy status` on that node says more.",
};

/** The fix for a Service whose endpoints are all on nodes that are down. */
export function fixForDownNodes(
  uses: readonly { reason?: Reason; node?: string }[],
): string | false {
  const down = uses.filter(({ reason }) => reason === "node down");
  return down.length > 0 &&
    `Check the power and the cable of ${
        listed(distinct(down.map(({ node }) => node ?? "the node")))
      }, ` +
      "or run a pod of this Service on another node too.";
}

export function everyBackendOf({ selection, outsiderSelection }: Frontend): Backend[] {
  return [selection, ...outsiderSelection ? [outsiderSelection] : []]
    .flatMap(({ backends, unused }) => [...backends, ...unused]);
}

export function overriddenIn(frontends: readonly Frontend[], kind: OverrideKind): string[] {
  return distinct(frontends.flatMap(everyBackendOf).flatMap((each) => NAMES[kind](each) || []));
}

/** Returns the pods' names by the entries of `overriddenIn`, or undefined if none is known. */
export function overriddenPods(
  frontends: readonly Frontend[],
  kind: OverrideKind,
): Record<string, string> | undefined {
  const pairs = frontends.flatMap(everyBackendOf).flatMap((each) => {
    const [name, { pod }] = [NAMES[kind](each), each.endpoint];
    return name && pod ? [[name, pod]] : [];
  });
  return pairs.length ? Object.fromEntries(pairs) : undefined;
}

export function leavesSite(ruleset: Ruleset, frontend: Frontend): boolean {
  const nearness = nearnessAt(frontend, ruleset);
  return !!nearness &&
    frontend.selection.backends.some(({ endpoint }) => !nearness.isOnSite(endpoint));
}

/** Returns undefined if the frontend has no topology preference, or its policy is Local. */
export function describeNearness(
  ruleset: Ruleset,
  frontend: Frontend,
  { policy, backends }: Selection,
): string | undefined {
  const nearness = nearnessAt(frontend, ruleset);
  if (!nearness || policy === "Local") return undefined;
  const { keys, tierOf } = nearness;
  const origin = frontend.service.topologyKeys
    ? `The annotation ${TOPOLOGY_ANNOTATION}`
    : nearness.isForVips
    ? "For a VIP, --site-label"
    : "Its trafficDistribution, with --site-label,";
  const winner = backends.length ? keys[tierOf(backends[0].endpoint)] : undefined;
  const outcome = winner === ANYWHERE
    ? "Nothing nearer can serve, so it goes anywhere."
    : winner
    ? `It goes to nodes with this node's ${winner}.`
    : "No endpoint there can serve.";
  return `${origin} says ${keys.join(", then ")}. ${outcome}`;
}

/** Returns a sentence or two for each kind of override that affects the selection. */
export function describeOverrides({ backends, unused }: Selection): string[] {
  const all = [...backends, ...unused];
  const some = (kind: OverrideKind, sentence: (names: string) => string): string[] => {
    const names = all.flatMap((each) => {
      const name = NAMES[kind](each);
      return name ? withPod(name, each.endpoint.pod) : [];
    });
    return names.length ? [sentence(listed(names))] : [];
  };
  return [
    ...some("nodeDown", (names) => `On a node that has stopped answering this one: ${names}.`),
    ...some(
      "nodeFlapping",
      (names) => `On a node that keeps coming and going, and so only a last resort: ${names}.`,
    ),
    ...some(
      "held",
      (names) =>
        `The cluster marked ${names} unready while the site was unreachable. Held in use, and ` +
        "probed, until a kubelet reports or --reconnect-grace runs out.",
    ),
    ...some(
      "moved",
      (names) => `Found at a different address from the one that the cluster lists: ${names}.`,
    ),
    ...some("notListening", (names) => `Restarted, and not yet listening: ${names}.`),
    ...some("withdrawn", (names) => `Not answering probes: ${names}.`),
    ...describeUnconfirmed(all),
  ];
}

export function describeUnconfirmed(backends: readonly Backend[]): string[] {
  const doubts = backends.flatMap(({ reason, doubt }) => reason === "held back" && doubt || []);
  return distinct(doubts).map((doubt) => UNCONFIRMED_MESSAGES[doubt]);
}
