/** Which of the host's addresses stand for the Node, when the Node's own may have gone. */
import { familyOf, inFamily } from "./address.ts";
import { type Family, FAMILY_NAMES, type Node } from "./objects.ts";

/** What the machine itself says. */
export interface Host {
  readonly families: readonly Family[];
  /** Neither loopback nor link-local. */
  readonly addresses: readonly string[];
  /** The host's own best guess at a primary address, at most one of each family. */
  readonly defaultAddresses: readonly string[];
  /** Where each of `addresses` is. */
  readonly placements?: readonly Placement[];
  /** Its conntrack takes TCP segments outside the window. */
  readonly tcpIsLiberal?: boolean;
  readonly forwarding?: Readonly<Record<Family, Forwarding>>;
  /** The names of its bridges, wherever `forwarding` has `services`. */
  readonly bridges?: readonly string[];
}

/** With `services`, setup has turned it on for a host with no cluster. */
export type Forwarding = "off" | "services" | "all";

export interface Placement {
  readonly address: string;
  readonly interface: string;
  /** Neither secondary nor temporary. */
  readonly lasting: boolean;
  /** The length of its subnet's prefix, where the interface speaks ARP. */
  readonly ethernetPrefix?: number;
}

/** An address of the Node, and where the host was last seen to have it. */
export interface SeenAddress {
  readonly address: string;
  readonly interface?: string;
  /** What the interface had besides. None of these is a successor: one may be public. */
  readonly beside?: readonly string[];
}

/** Null until the cluster has said whether there is a Node. */
export type SeenAddresses = readonly SeenAddress[] | null;

export interface Primary {
  readonly addresses: readonly string[];
  /** Why these are not the Node's own, in words for the operator. */
  readonly remark?: string;
}

/** With no Node, or one whose kubelet has yet to report, the `former` ones stand. */
export function seenAddressesOf(
  node: Node | undefined,
  { placements = [] }: Host,
  former: readonly SeenAddress[],
): SeenAddress[] {
  return claimedBy(node, former).map((address) => {
    const known = former.find((each) => each.address === address);
    const name = placements.find((each) => each.address === address)?.interface;
    if (!name || name === known?.interface) return known ?? { address };
    const beside = placements
      .filter((each) => each.interface === name && each.address !== address)
      .map((each) => each.address);
    return { address, interface: name, beside: inFamily(familyOf(address), beside) };
  });
}

export function primaryOf(
  family: Family,
  node: Node | undefined,
  host: Host,
  seenAddresses: SeenAddresses,
): Primary {
  const version = FAMILY_NAMES[family];
  const none = (why: string): Primary => ({
    addresses: [],
    remark: `No primary address serves ${version} NodePorts: ${why}, ` +
      "or list a range in nodePortAddresses",
  });
  const everyClaim = claimedBy(node, seenAddresses ?? []);
  if (!everyClaim.length) {
    const guess = inFamily(family, host.defaultAddresses);
    return node || seenAddresses || !guess.length
      ? { addresses: guess }
      : none("the Node has not been read. Let edgeproxy read it");
  }
  const claimed = inFamily(family, everyClaim);
  const held = claimed.filter((address) => host.addresses.includes(address));
  if (held.length || !claimed.length) return { addresses: held };

  // Offline, a new DHCP lease never reaches the Node, and the old address may be a neighbour's.
  const seen = seenAddresses?.find((each) => claimed.includes(each.address) && each.interface);
  if (!seen) return none(`this host does not have the Node's ${claimed[0]}. Correct the Node`);
  const successor = host.placements?.find(({ address, interface: name, lasting }) =>
    name === seen.interface && lasting && familyOf(address) === family &&
    !seen.beside?.includes(address)
  );
  const gone = `Node's ${seen.address} has gone from ${seen.interface}`;
  return successor
    ? { addresses: [successor.address], remark: `The ${gone}, so ${successor.address} stands in` }
    : none(`the ${gone}. Bring it back`);
}

function claimedBy(
  node: Node | undefined,
  seenAddresses: readonly SeenAddress[],
): readonly string[] {
  return node?.addresses.length ? node.addresses : seenAddresses.map(({ address }) => address);
}
