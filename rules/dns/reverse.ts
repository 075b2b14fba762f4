/** The names under `in-addr.arpa` and `ip6.arpa` that stand for addresses (RFCs 1035 and 3596). */
import { addressBytes, familyOf, parseAddress } from "../model/mod.ts";

export function reverseNameOf(address: string): string {
  const bytes = addressBytes(address).reverse();
  return familyOf(address) === "ip"
    ? `${bytes.join(".")}.in-addr.arpa`
    : `${
      bytes.flatMap((each) => [each & 15, each >> 4]).map((each) => each.toString(16)).join(".")
    }.ip6.arpa`;
}

/** Returns undefined unless the name, which must be in lower case, stands for a whole address. */
export function addressInReverseName(name: string): string | undefined {
  const digits = name.split(".").slice(0, -2).reverse();
  const address = parseAddress(
    digits.length === 4 ? digits.join(".") : digits.join("").replace(/.{4}(?!$)/g, "$&:"),
  );
  return address && reverseNameOf(address) === name ? address : undefined;
}
