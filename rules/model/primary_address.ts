/** Chooses the node's primary addresses, even when the host no longer has those of its Node. */
import { familyOf, inFamily } from "./address.ts";
import { type Family, FAMILY_NAMES, type Node } from "./objects.ts";

/** The facts that are read from the host, and not from the cluster. */
export interface Host {
  readonly families: readonly Family[];
  /** The host's addresses, without loopback and link-local ones. */
  readonly addresses: readonly string[];
  /** The host's best guess at a primary address, at most one of each family. */
  readonly defaultAddresses: readonly string[];
  /** The interface of each of `addresses`. */
  readonly placements?: readonly Placement[];
  /** Conntrack accepts TCP segments outside the window (`nf_conntrack_tcp_be_liberal`). */
  readonly tcpIsLiberal?: boolean;
  readonly forwarding?: Readonly<Record<Family, Forwarding>>;
  /** The names of the host's bridges. Set only if `forwarding` is `services` in some family. */
  readonly bridges?: readonly string[];
}

/** `services` means that `setup` turned forwarding on, for Service traffic only. */
export type Forwarding = "off" | "services" | "all";

export interface Placement {
  readonly address: string;
  readonly interface: string;
  /** The address is neither secondary nor temporary. */
  readonly lasting: boolean;
  /** The prefix length of the address's subnet. Set only on an Ethernet interface. */
  readonly ethernetPrefix?: number;
}

/** An address of the Node, and the interface on which it was last seen. */
export interface SeenAddress {
  readonly address: string;
  readonly interface?: string;
  /** The interface's other addresses then. They never replace this one, as one may be public. */
  readonly beside?: readonly string[];
}

/** This is null until the cluster has reported whether the Node exists. */
export type SeenAddresses = readonly SeenAddress[] | null;

export interface Primary {
  readonly addresses: readonly string[];
  /** A message for the operator that says why these are not the Node's addresses. */
  readonly remark?: string;
}

/** Keeps the `former` addresses if there is no Node, or its kubelet has not reported any yet. */
export function seenAddressesOf(
  node: Node | undefined,
  { placements = [] }: Host,
  former: readonly SeenAddress[],
): SeenAddress[] {
  return listedAddresses(node, former).map((address) => {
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
  const allListed = listedAddresses(node, seenAddresses ?? []);
  if (!allListed.length) {
    const guess = inFamily(family, host.defaultAddresses);
    return node || seenAddresses || !guess.length
      ? { addresses: guess }
      : none("the Node has not been read. Give edgeproxy access to it");
  }
  const listed = inFamily(family, allListed);
  const present = listed.filter((address) => host.addresses.includes(address));
  if (present.length || !listed.length) return { addresses: present };

  // While the node is offline, a new DHCP address never reaches the Node object, and the old
  // address may have been given to another host.
  const seen = seenAddresses?.find((each) => listed.includes(each.address) && each.interface);
  if (!seen) return none(`this host does not have the Node's ${listed[0]}. Correct the Node`);
  const successor = host.placements?.find(({ address, interface: name, lasting }) =>
    name === seen.interface && lasting && familyOf(address) === family &&
    !seen.beside?.includes(address)
  );
  const gone = `Node's ${seen.address} has gone from ${seen.interface}`;
  return successor
    ? { addresses: [successor.address], remark: `The ${gone}, so ${successor.address} replaces it` }
    : none(`the ${gone}. Restore that address`);
}

function listedAddresses(
  node: Node | undefined,
  seenAddresses: readonly SeenAddress[],
): readonly string[] {
  return node?.addresses.length ? node.addresses : seenAddresses.map(({ address }) => address);
}
