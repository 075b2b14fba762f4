/**
 * IPv6 takes a deprecated source address when the node's own is deprecated too, as it is once the
 * router has been away for long. It then goes by labels (RFC 6724), and ours matches no destination.
 */
import { addressBytes, addressFromBytes } from "../../rules/model/mod.ts";
import {
  attribute,
  attributes,
  FAMILY_NUMBERS,
  hostUint32,
  hostUint32Bytes,
  Mode,
} from "../../rules/netlink/message.ts";
import { attempt } from "../async/mod.ts";
import { LEASE_METRIC } from "./interface_addresses.ts";
import { changeOnce, wholeDump } from "./netlink/rtnetlink.ts";

// From linux/rtnetlink.h and linux/if_addrlabel.h.
const [NEW_LABEL, DELETE_LABEL, GET_LABELS] = [72, 73, 74];
const LabelAttr = { ADDRESS: 1, LABEL: 2 };
const HEADER_BYTES = 12;

export function addLabel(address: string): void {
  changeOnce(NEW_LABEL, Mode.CREATE | Mode.REPLACE, ...naming(address));
}

/** One that is left does no harm. */
export function removeLabel(address: string): void {
  attempt(() => changeOnce(DELETE_LABEL, 0, ...naming(address)));
}

/** Unlike its address, a label has no lifetime. */
export function labelledAddresses(): string[] {
  // A kernel without IPv6 refuses.
  return attempt(() =>
    wholeDump(
      ({ body }) => {
        const { [LabelAttr.ADDRESS]: bytes, [LabelAttr.LABEL]: label } = attributes(
          body,
          HEADER_BYTES,
        );
        return bytes && label && hostUint32(label) === LEASE_METRIC
          ? addressFromBytes(bytes)
          : undefined;
      },
      GET_LABELS,
      header(0),
    )
  ) ?? [];
}

function header(prefixLength: number): Uint8Array {
  const bytes = new Uint8Array(HEADER_BYTES);
  bytes.set([FAMILY_NUMBERS.ip6, 0, prefixLength]);
  return bytes;
}

function naming(address: string): Uint8Array[] {
  return [
    header(128),
    attribute(LabelAttr.ADDRESS, Uint8Array.from(addressBytes(address))),
    attribute(LabelAttr.LABEL, hostUint32Bytes(LEASE_METRIC)),
  ];
}
