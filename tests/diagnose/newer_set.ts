/** A program that adds set `s` to table `ip other`, byte for byte as nft 1.1.3 does. */
import { libc } from "../../mod/linux/libc.ts";
import { attribute, encodeMessage } from "../../rules/netlink/message.ts";

const [BATCH_BEGIN, BATCH_END, NEW_SET, NEW_TABLE] = [0x10, 0x11, 0xa09, 0xa00];
const [REQUEST, CREATE] = [1, 0x400];
const [AF_NETLINK, SOCK_RAW] = [16, 3];
const number = (type, value) => attribute(type, Uint8Array.of(0, 0, 0, value));
const edge = (type) => encodeMessage(type, REQUEST, [Uint8Array.of(0, 0, 0, 10)]);

const table = [Uint8Array.of(2, 0, 0, 0), attribute(1, "other")];
const newSet = encodeMessage(NEW_SET, REQUEST | CREATE, [
  ...table,
  attribute(2, "s"),
  number(4, 7), // The key is an IPv4 address.
  number(5, 4), // The key has four bytes.
  number(10, 1),
  attribute(13, Uint8Array.fromHex("00040200000003080004040000000100")),
]);
const newTable = encodeMessage(NEW_TABLE, REQUEST, table);
const batch = Uint8Array.of(...edge(BATCH_BEGIN), ...newTable, ...newSet, ...edge(BATCH_END));
const NETFILTER = 12;
libc().send(libc().socket(AF_NETLINK, SOCK_RAW, NETFILTER), batch, BigInt(batch.length), 0);
