/**
 * What kube-proxy's `mode` decides, although the rules are always nftables: which section of the
 * file is read, where NodePorts answer, and whether invalid packets are dropped.
 */
import { anyContains, familyOf, isLoopback, splitCidr } from "../../rules/model/address.ts";
import type { NodePortAddresses } from "../../rules/model/mod.ts";
import { FAMILY_NAMES } from "../../rules/model/objects.ts";
import { isEnabled } from "./feature_gates.ts";
import type { Given, Note } from "./given.ts";
import type { Setting } from "./table/setting.ts";
import { TABLE } from "./table/table.ts";

export interface ModeSection {
  readonly masqueradeAll: Setting<boolean>;
  readonly masqueradeBit: Setting<number>;
  readonly syncPeriod: Setting<number>;
  readonly minSyncPeriod: Setting<number>;
}

const IPTABLES: ModeSection = {
  masqueradeAll: TABLE.iptablesMasqueradeAll,
  masqueradeBit: TABLE.iptablesMasqueradeBit,
  syncPeriod: TABLE.iptablesSyncPeriod,
  minSyncPeriod: TABLE.iptablesMinSyncPeriod,
};
const NFTABLES: ModeSection = {
  masqueradeAll: TABLE.nftablesMasqueradeAll,
  masqueradeBit: TABLE.nftablesMasqueradeBit,
  syncPeriod: TABLE.nftablesSyncPeriod,
  minSyncPeriod: TABLE.nftablesMinSyncPeriod,
};
/** kube-proxy's ipvs section has no masquerade fields of its own. */
const IPVS: ModeSection = {
  ...IPTABLES,
  syncPeriod: TABLE.ipvsSyncPeriod,
  minSyncPeriod: TABLE.ipvsMinSyncPeriod,
};

export function modeSection(given: Given): ModeSection {
  const mode = given.value(TABLE.mode);
  return mode === "nftables" ? NFTABLES : mode === "ipvs" ? IPVS : IPTABLES;
}

/** The nftables section has no flags of its own, so in that mode the iptables flags set it. */
export function moveFlagsToModeSection(given: Given): void {
  if (modeSection(given) !== NFTABLES) return;
  for (const key of Object.keys(IPTABLES) as (keyof ModeSection)[]) {
    const flag = given.get(IPTABLES[key]);
    if (!flag || flag.file) continue;
    given.set(NFTABLES[key], flag);
    given.delete(IPTABLES[key]);
  }
}

export function settingsOfOtherModes(given: Given): Setting[] {
  const section = modeSection(given);
  const others = new Set<Setting>([IPTABLES, NFTABLES, IPVS].flatMap(Object.values));
  for (const setting of Object.values(section)) others.delete(setting);
  if (section === NFTABLES) others.add(TABLE.localhostNodePorts);
  return [...others];
}

const EVERY_ADDRESS = ["0.0.0.0/0", "::/0"];

export function nodePortAddresses(given: Given, notes: Note[]): NodePortAddresses {
  const legacy = modeSection(given) !== NFTABLES;
  const listed = given.value(TABLE.nodePortAddresses);
  const ranges = listed.filter((each) => each.includes("/"));
  if (!listed.length && !legacy) return { primary: true, localhost: false, cidrs: [] };

  // As in kube-proxy, a list that has only ranges does not restrict a family that it omits.
  const open = listed.includes("all")
    ? EVERY_ADDRESS
    : ranges.length < listed.length
    ? []
    : EVERY_ADDRESS.filter((every) => !ranges.some((range) => familyOf(range) === familyOf(every)));
  if (open.length === 1) {
    const family = FAMILY_NAMES[familyOf(open[0])];
    notes.push({
      level: "info",
      message:
        `nodePortAddresses has no ${family} range, so ${family} NodePorts answer on every address, as with kube-proxy`,
    });
  }
  const cidrs = [...ranges, ...open];
  const namesLoopback = ranges.some((range) => isLoopback(splitCidr(range).address));
  const implied = legacy
    ? given.value(TABLE.localhostNodePorts) && anyContains(cidrs, "127.0.0.1")
    : namesLoopback && isEnabled(given, "KubeProxyNFTablesLocalhostNodePorts");
  const localhost = implied || listed.includes("localhost") && !flagForbidsLocalhost(given);
  if (!localhost && namesLoopback) {
    notes.push({
      level: "warn",
      message: "A loopback range in nodePortAddresses has no effect here. List localhost instead",
    });
  }
  return { primary: listed.includes("primary"), localhost, cidrs };
}

/** A flag overrides the file, so `--iptables-localhost-nodeports=false` cancels its `localhost`. */
function flagForbidsLocalhost(given: Given): boolean {
  return modeSection(given) !== NFTABLES && given.isFlag(TABLE.localhostNodePorts) &&
    !given.value(TABLE.localhostNodePorts) && !given.isFlag(TABLE.nodePortAddresses);
}

/**
 * kube-proxy drops packets that conntrack finds invalid only in iptables mode, and only if
 * conntrack is not liberal.
 */
export function dropsInvalid(given: Given): boolean {
  return modeSection(given) === IPTABLES && !given.value(TABLE.conntrackTcpBeLiberal);
}

export function describeMode(given: Given, addresses: NodePortAddresses): Note[] {
  const mode = given.value(TABLE.mode);
  if (mode === "nftables") return [];
  const everywhere = EVERY_ADDRESS.every((every) => addresses.cidrs.includes(every));
  const places = [
    ...everywhere ? ["every address"] : addresses.cidrs,
    ...addresses.primary && !everywhere ? ["the primary address"] : [],
    ...addresses.localhost ? ["localhost"] : [],
  ];
  return [{
    level: "info",
    message: `The mode is ${mode || "not set"}: nftables is used, with the settings and ` +
      `defaults of kube-proxy's ${mode || "iptables"} mode. NodePorts answer on ` +
      (places.join(" and ") || "no address"),
  }];
}
