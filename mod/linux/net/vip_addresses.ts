/**
 * Finds and removes the VIPs that a release before 0.7.0 put on an interface. An upgrade takes them
 * over, and until then they must not pass for the node's own addresses.
 */
import { addressBytes, familyOf } from "../../../rules/model/mod.ts";
import { attribute, FAMILY_NUMBERS, hostUint32Bytes } from "../../../rules/netlink/message.ts";
import { attempt } from "../../async/mod.ts";
import { changeOnce } from "../netlink/rtnetlink.ts";
import { IFA, type InterfaceAddress, listAddresses, RTM, VIP_METRIC } from "./addresses.ts";

// From linux/rtnetlink.h and linux/if_addrlabel.h.
const RTM_DELADDRLABEL = 73;
const IFAL = { ADDRESS: 1, LABEL: 2 };

export function listVipAddresses(): InterfaceAddress[] {
  return listAddresses().filter(({ isVip }) => isVip);
}

/** Errors are ignored, since the address expires by itself, and its IPv6 label does no harm. */
export function removeVipAddress({ address, prefixLength, index }: InterfaceAddress): void {
  const bytes = Uint8Array.from(addressBytes(address));
  const family = FAMILY_NUMBERS[familyOf(address)];
  const header = Uint8Array.of(family, prefixLength, 0, 0, ...hostUint32Bytes(index));
  attempt(() => changeOnce(RTM.DELADDR, 0, header, attribute(IFA.LOCAL, bytes)));
  if (familyOf(address) === "ip") return;
  const label = [
    Uint8Array.of(family, 0, prefixLength, ...new Uint8Array(9)),
    attribute(IFAL.ADDRESS, bytes),
    attribute(IFAL.LABEL, hostUint32Bytes(VIP_METRIC)),
  ];
  attempt(() => changeOnce(RTM_DELADDRLABEL, 0, ...label));
}
