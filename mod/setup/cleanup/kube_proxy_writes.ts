/** Recognises a running kube-proxy in nftables' notifications. iptables-legacy sends none. */
import { attributes, type Message, text } from "../../../rules/netlink/message.ts";
import { New, RuleAttr, TABLE_NAME } from "../../../rules/nft/netlink/constants.ts";
import { NFTABLES_TABLE, SERVICES_CHAIN } from "./kube_proxy_names.ts";

export function isKubeProxyWrite({ type, body }: Message): boolean {
  const attrs = attributes(body, 4);
  return text(attrs[TABLE_NAME]) === NFTABLES_TABLE ||
    type === New.RULE && text(attrs[RuleAttr.CHAIN]) === SERVICES_CHAIN;
}
