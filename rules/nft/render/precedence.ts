/**
 * Decides whether edgeproxy or kube-proxy serves a connection when both have rules. The first NAT
 * chain to translate it wins. edgeproxy's rules come ahead of kube-proxy's while the agent renews a
 * lease, and behind them otherwise.
 */
import type { Family } from "../../model/mod.ts";
import { commandsOf } from "../diff/edit.ts";
import * as nft from "../json.ts";
import * as names from "../names.ts";
import type { ChainBody, Element, SetSpec } from "../parts.ts";

/** The rules of a killed agent must give way to kube-proxy's within a minute. */
export const LEASE_SECONDS = 59;

/** A lookup needs a key from the packet, and all of a table's packets share their EtherType. */
const ETHER_TYPES: Readonly<Record<Family, string>> = { ip: String(0x0800), ip6: String(0x86dd) };
/** A sample of the flows is enough, since one connection proves that kube-proxy has rules. */
const MOST_YIELDED_FLOWS = 1024;
const MOST_CLUSTER_IPS = 262_144;
/** By default the kernel would wake each second for each of these sets. */
const GC_SECONDS = 10;

type Rules = Required<Pick<ChainBody, "rules" | "sets">>;

/** Makes `rule` apply only while the lease lasts. This is for the chains ahead of kube-proxy's. */
export function whileLeased(rule: nft.Rule): Rules {
  const leased = [nft.isIn(nft.etherType, names.LEASE), ...rule];
  // The rule is doubled: before Linux 6.17, a lookup can miss an element that is being replaced.
  return { rules: [leased, leased], sets: [flagSet(names.LEASE)] };
}

/** Ends an early chain, and records each connection to a cluster IP that is left to kube-proxy. */
export function noteYielded(family: Family): Rules {
  return {
    rules: [[
      nft.isIn(nft.daddr(family), names.CLUSTER_IPS),
      nft.update(names.YIELDED_FLOWS, flowKey(family), 1),
    ]],
    sets: [flowSet(family, names.YIELDED_FLOWS, MOST_YIELDED_FLOWS)],
  };
}

/**
 * Starts a late chain, and stops there if kube-proxy has taken over. kube-proxy does not translate
 * a Service that was deleted, has no endpoints or does not admit the client. Our old rules must not
 * send such a connection to an address that may be another pod's by then.
 */
export function unlessSuperseded(family: Family): Rules {
  const flow = flowKey(family);
  return {
    rules: [
      // `returned-flows` is larger and its entries last longer, so it never misses a yielded flow.
      [nft.isIn(flow, names.YIELDED_FLOWS), nft.update(names.RETURNED_FLOWS, flow, 2)],
      [nft.isIn(nft.etherType, names.SUPERSEDED), nft.accept],
      [nft.isIn(nft.daddr(family), names.SUPERSEDED_IPS), nft.accept],
    ],
    sets: takeoverSets(family),
  };
}

/**
 * Detects a takeover, in postrouting. If a connection was yielded, never reached a late chain and
 * was translated, then kube-proxy translated it.
 */
export function detectTakeover(family: Family): Rules {
  const flow = flowKey(family);
  return {
    rules: [[
      nft.wasTranslated,
      nft.isIn(flow, names.YIELDED_FLOWS),
      nft.isNotIn(flow, names.RETURNED_FLOWS),
      nft.update(names.SUPERSEDED_IPS, nft.originalDaddr(family)),
      // Stale kube-proxy rules translate too, but lack newer Services, so they supersede only this
      // IP.
      nft.isNotIn(nft.etherType, names.STALE_KUBE_PROXY),
      nft.update(names.SUPERSEDED, nft.etherType),
    ]],
    sets: [...takeoverSets(family), flagSet(names.STALE_KUBE_PROXY)],
  };
}

/** Sets the lease to end in `seconds`, or at once for zero, and forgets any earlier takeover. */
export function leaseCommands(
  families: readonly Family[],
  seconds: number,
  kubeProxyIsStale: boolean,
): nft.Command[] {
  const flushSets = [names.LEASE, names.STALE_KUBE_PROXY, names.SUPERSEDED, names.SUPERSEDED_IPS];
  return families.flatMap((family) => {
    const add = [
      ...seconds ? [leaseElement(family, seconds)] : [],
      ...kubeProxyIsStale ? [staleKubeProxyElement(family)] : [],
    ];
    return commandsOf({ family, flushSets, add });
  });
}

/** Flushes the set first, since before Linux 6.12 adding an element again does not renew it. */
export function renewalCommands(families: readonly Family[]): nft.Command[] {
  return families.flatMap((family) =>
    commandsOf({ family, flushSets: [names.LEASE], add: [leaseElement(family)] })
  );
}

export function leaseElement(family: Family, seconds = LEASE_SECONDS): Element {
  return { set: names.LEASE, key: ETHER_TYPES[family], timeoutSeconds: seconds };
}

/** This element records that the kernel has kube-proxy's rules, and that they are out of date. */
function staleKubeProxyElement(family: Family): Element {
  return { set: names.STALE_KUBE_PROXY, key: ETHER_TYPES[family] };
}

/** Source NAT comes last, so this key is the same at every hook. */
function flowKey(family: Family): nft.Key {
  return nft.concat(nft.saddr(family), nft.sport);
}

function takeoverSets(family: Family): SetSpec[] {
  return [
    flowSet(family, names.YIELDED_FLOWS, MOST_YIELDED_FLOWS),
    flowSet(family, names.RETURNED_FLOWS, 8 * MOST_YIELDED_FLOWS),
    flagSet(names.SUPERSEDED),
    dynamicSet(names.SUPERSEDED_IPS, [nft.addressType(family)], MOST_CLUSTER_IPS),
  ];
}

function flowSet(family: Family, name: string, size: number): SetSpec {
  return dynamicSet(name, [nft.addressType(family), "inet_service"], size);
}

/**
 * A set that acts as a flag, with one element or none. Its size allows for expired elements, which
 * count until they are collected.
 */
export function flagSet(name: string): SetSpec {
  return dynamicSet(name, ["ether_type"], 64);
}

export function dynamicSet(name: string, key: SetSpec["key"], dynamicSize: number): SetSpec {
  return { name, key, dynamicSize, gcSeconds: GC_SECONDS };
}
