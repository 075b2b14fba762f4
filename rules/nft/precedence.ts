/**
 * Which of edgeproxy and kube-proxy gets a connection, where both have rules. The first NAT chain
 * to translate it has the last word. edgeproxy's rules come ahead of kube-proxy's while the agent
 * renews a lease, and behind them otherwise.
 */
import type { Family } from "../model/mod.ts";
import * as nft from "./json.ts";
import * as names from "./names.ts";
import type { ChainBody, Element, SetSpec } from "./parts.ts";

/** A killed agent's rules must give way within a minute. */
export const LEASE_SECONDS = 59;

/** A lookup needs a key from the packet, and this one is the same for all of a table's packets. */
const ETHER_TYPES: Readonly<Record<Family, string>> = { ip: String(0x0800), ip6: String(0x86dd) };
/** A sample is enough, since one connection shows that kube-proxy is there. */
const MOST_YIELDED_FLOWS = 1024;
const MOST_CLUSTER_IPS = 262_144;
/** By default the kernel would wake each second for each of these sets. */
const GC_SECONDS = 10;

type Rules = Required<Pick<ChainBody, "rules" | "sets">>;

/** For the chains ahead of kube-proxy's. `rule` applies only while the agent runs. */
export function whileLeased(rule: nft.Rule): Rules {
  const leased = [nft.isIn(nft.etherType, names.LEASE), ...rule];
  // Twice, since before Linux 6.17 a lookup can miss an element while it is replaced.
  return { rules: [leased, leased], sets: [flagSet(names.LEASE)] };
}

/** For the end of those chains: notes a connection to a cluster IP that is left to kube-proxy. */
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
 * For the start of the chains behind kube-proxy's. It leaves a Service untranslated that has been
 * deleted, has no endpoints or does not admit the client. Once it has taken over, the old rules
 * must not send such a connection to an address that may be another pod's by now.
 */
export function unlessSuperseded(family: Family): Rules {
  const flow = flowKey(family);
  return {
    rules: [
      // This set is larger and its entries last longer, so that it never lacks a flow that came.
      [nft.isIn(flow, names.YIELDED_FLOWS), nft.update(names.RETURNED_FLOWS, flow, 2)],
      [nft.isIn(nft.etherType, names.SUPERSEDED), nft.accept],
      [nft.isIn(nft.daddr(family), names.SUPERSEDED_IPS), nft.accept],
    ],
    sets: takeoverSets(family),
  };
}

/** For postrouting: a connection that was yielded and never came back is kube-proxy's work. */
export function detectTakeover(family: Family): Rules {
  const flow = flowKey(family);
  return {
    rules: [[
      nft.wasTranslated,
      nft.isIn(flow, names.YIELDED_FLOWS),
      nft.isNotIn(flow, names.RETURNED_FLOWS),
      nft.update(names.SUPERSEDED_IPS, nft.originalDaddr(family)),
      // Leftovers translate too, but say nothing of the Services that were made after them.
      nft.isNotIn(nft.etherType, names.STALE_KUBE_PROXY),
      nft.update(names.SUPERSEDED, nft.etherType),
    ]],
    sets: [...takeoverSets(family), flagSet(names.STALE_KUBE_PROXY)],
  };
}

export function leaseElement(family: Family, seconds = LEASE_SECONDS): Element {
  return { set: names.LEASE, key: ETHER_TYPES[family], timeoutSeconds: seconds };
}

/** It says that kube-proxy's rules are in the kernel, and are out of date. */
export function staleKubeProxyElement(family: Family): Element {
  return { set: names.STALE_KUBE_PROXY, key: ETHER_TYPES[family] };
}

/** Source NAT comes last, so the key is the same at every hook. */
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

/** It says yes by having its one element. Expired ones take up room until they are collected. */
function flagSet(name: string): SetSpec {
  return dynamicSet(name, ["ether_type"], 64);
}

function dynamicSet(name: string, key: SetSpec["key"], dynamicSize: number): SetSpec {
  return { name, key, dynamicSize, gcSeconds: GC_SECONDS };
}
