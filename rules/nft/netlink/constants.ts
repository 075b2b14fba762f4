/** The numbers of nftables' messages, from linux/netfilter/nfnetlink.h and nf_tables.h. */
import { FAMILY_NUMBERS } from "../../netlink/message.ts";

export const TABLE_FAMILY_NUMBERS = { ...FAMILY_NUMBERS, netdev: 5 };
export const Batch = { BEGIN: 0x10, END: 0x11 };
export const New = { TABLE: 0xa00, CHAIN: 0xa03, RULE: 0xa06, SET: 0xa09, ELEMENTS: 0xa0c };
export const Get = { TABLE: 0xa01, CHAIN: 0xa04, RULE: 0xa07, SET: 0xa0a, ELEMENTS: 0xa0d };
export const Delete = { TABLE: 0xa02, CHAIN: 0xa05, RULE: 0xa08, SET: 0xa0b, ELEMENTS: 0xa0e };

/** Attribute 1 of every object is its table's name. */
export const TABLE_NAME = 1;
export const TableAttr = { FLAGS: 2 };
export const ChainAttr = { NAME: 3, HOOK: 4, POLICY: 5, TYPE: 7 };
export const HookAttr = { NUMBER: 1, PRIORITY: 2, DEVICE: 3 };
export const RuleAttr = { CHAIN: 2, HANDLE: 3, EXPRESSIONS: 4, USERDATA: 7 };
export const SetAttr = {
  NAME: 2,
  FLAGS: 3,
  KEY_TYPE: 4,
  KEY_LENGTH: 5,
  DATA_TYPE: 6,
  DATA_LENGTH: 7,
  DESCRIPTION: 9,
  ID: 10,
  GC_INTERVAL: 12,
  USERDATA: 13,
  EXPRESSION: 17,
};
export const ElementsAttr = { SET: 2, LIST: 3, SET_ID: 4 };
export const ElementAttr = { KEY: 1, DATA: 2, FLAGS: 3, TIMEOUT: 4, EXPRESSION: 7, KEY_END: 10 };

export const DORMANT = 1;
export const SetFlag = { ANONYMOUS: 1, CONSTANT: 2, INTERVAL: 4, MAP: 8, TIMEOUT: 16, EVAL: 32 };
export const HOOKS = ["prerouting", "input", "forward", "output", "postrouting"] as const;
export const Verdict = { drop: 0, accept: 1, continue: -1, jump: -3, goto: -4, return: -5 };

export const VERDICT_REGISTER = 0;
export const Base = { LINK: 0, NETWORK: 1, TRANSPORT: 2 };
/** The offset and length of each field that the rules read, by its header. */
export const HEADER_FIELDS = {
  ip: { saddr: [12, 4], daddr: [16, 4] },
  ip6: { saddr: [8, 16], daddr: [24, 16] },
  arp: { "daddr ip": [24, 4] },
  th: { sport: [0, 2], dport: [2, 2] },
} as const;
export const MetaKey = {
  protocol: 1,
  mark: 3,
  iif: 4,
  oif: 5,
  iifname: 6,
  oifname: 7,
  nfproto: 15,
  l4proto: 16,
};
export const CtKey = {
  state: 0,
  direction: 1,
  status: 2,
  mark: 3,
  zone: 17,
  "ip saddr": 19,
  "ip daddr": 20,
  "ip6 saddr": 21,
  "ip6 daddr": 22,
};
export const CtState = { invalid: 1, established: 2, related: 4, new: 8, untracked: 64 };
export const CtStatus = { snat: 16, dnat: 32 };
/** The comparison operators, indexed by their number in a `cmp` expression. */
export const OPERATORS = ["==", "!=", "<", "<=", ">", ">="] as const;
