/** Prints any program's rule, given as the kernel's expressions, in a syntax close to nft's. */
import { attributes, hostUint32, networkNumber, text } from "../netlink/message.ts";
import {
  Base,
  CtKey,
  CtState,
  CtStatus,
  HEADER_FIELDS,
  MetaKey,
  OPERATORS,
  VERDICT_REGISTER,
} from "../nft/netlink/constants.ts";
import { type Data, readData, verdictText } from "../nft/netlink/data.ts";
import { DATATYPES, OTHER_TYPE } from "../nft/netlink/datatypes.ts";
import type { Expression, KernelRule, OtherExpression } from "../nft/netlink/expressions.ts";
import { EtherType } from "../packet/ethernet.ts";
import { FIELD_SEPARATOR } from "../select/mod.ts";

/** The contents of a register. */
interface Operand {
  readonly name: string;
  /** Formats a constant that the operand is compared with or set to. */
  show(bytes: Uint8Array): string;
  readonly constant?: Uint8Array;
}

const { ipv4_addr, ipv6_addr, inet_proto, inet_service, ifname, integer, mark } = DATATYPES;
const hex = OTHER_TYPE.read;
const META_TYPES: Record<string, Operand["show"]> = {
  mark: mark.read,
  iif: integer.read,
  oif: integer.read,
  iifname: interfaceText,
  oifname: interfaceText,
  nfproto: ([family]) => family === 2 ? "ipv4" : family === 10 ? "ipv6" : String(family),
  l4proto: inet_proto.read,
};
const CT_TYPES: Record<string, Operand["show"]> = {
  state: flagsOf(CtState),
  status: flagsOf(CtStatus),
  direction: ([direction]) => direction ? "reply" : "original",
  mark: mark.read,
  zone: ([low, high]) => String(high << 8 | low),
};
/** The RTN_* route types, from linux/rtnetlink.h. */
const ROUTE_TYPES = ["unspec", "unicast", "local", "broadcast", "anycast", "multicast"];
const HEADERS = ["@ll", "@nh", "@th"];

/**
 * An unknown expression is shown by its name alone, in brackets. Without `seesOnlyIp`, the network
 * header's fields are named only once the rule has matched an EtherType.
 */
export function ruleText(
  { expressions, comment }: KernelRule,
  setText: (name: string) => string,
  seesOnlyIp = true,
): string {
  const registers = new Registers(seesOnlyIp ? ["ip", "ip6"] : []);
  const words = expressions.flatMap((each) =>
    (each.name === "other"
      ? otherText(each, registers)
      : statementText(each, registers, setText)) ?? []
  );
  return [...words, ...comment ? [`comment ${JSON.stringify(comment)}`] : []].join(" ");
}

class Registers {
  /** Indexed by the 32-bit word at which each operand starts. */
  readonly #operands: Operand[] = [];

  /** `networkHeaders` are those that the packet may have. */
  constructor(public networkHeaders: readonly string[]) {}

  set(register = 0, operand: Operand): undefined {
    // Forget the later registers, or an earlier key's fields would be shown as part of this key.
    this.#operands.length = wordOf(register);
    this.#operands.push(operand);
  }

  get(register = 0): Operand {
    return this.#operands[wordOf(register)] ?? { name: "?", show: hex };
  }

  /** A concatenation starts at `register`, and its other fields are in the registers after it. */
  key(register = 0): string {
    return this.#operands.slice(wordOf(register)).flatMap(({ name }) => name).join(FIELD_SEPARATOR);
  }
}

function wordOf(register: number): number {
  return register < 8 ? Math.max(0, 4 * (register - 1)) : register - 8;
}

/** Returns undefined for an expression that only fills a register. */
function statementText(
  each: Expression,
  registers: Registers,
  setText: (name: string) => string,
): string | undefined {
  const valueIn = (register: number | undefined, show: Operand["show"]): string => {
    const { constant, name } = registers.get(register);
    return constant ? show(constant) : name;
  };
  switch (each.name) {
    case "payload":
    case "meta":
    case "ct": {
      const field = fieldOf(each, registers.networkHeaders);
      if (!each.sreg) return registers.set(each.dreg, field);
      return `${field.name} set ${valueIn(each.sreg, field.show)}`;
    }
    case "fib": {
      const address = each.flags! & 1 ? "saddr" : "daddr";
      const name = `fib ${address} ${each.result === 3 ? "type" : "oif"}`;
      const show = (bytes: Uint8Array): string =>
        each.result === 3 && ROUTE_TYPES[bytes[0]] || hex(bytes);
      return registers.set(each.dreg, { name, show });
    }
    case "numgen": {
      const name = `numgen ${each.type ? "random" : "inc"} mod ${each.modulus}`;
      return registers.set(each.dreg, { name, show: integer.read });
    }
    case "byteorder": {
      const operand = registers.get(each.sreg);
      return registers.set(each.dreg, {
        ...operand,
        show: (bytes) => operand.show(bytes.toReversed()),
      });
    }
    case "bitwise": {
      const [{ name, show }, mask, xor] = [
        registers.get(each.sreg),
        bytesOf(each.mask),
        bytesOf(each.xor),
      ];
      const flipped = xor.some(Boolean) ? ` ^ ${show(xor)}` : "";
      return registers.set(each.dreg, { name: `${name} & ${show(mask)}${flipped}`, show });
    }
    case "immediate": {
      if (each.data && "code" in each.data) return verdictText(each.data);
      const constant = bytesOf(each.data);
      return registers.set(each.dreg, { name: hex(constant), show: hex, constant });
    }
    case "cmp": {
      const { name, show } = registers.get(each.sreg);
      if (name === "meta protocol" && !each.op) {
        registers.networkHeaders = [nameIn(EtherType, networkNumber(bytesOf(each.data)))];
      }
      return `${name} ${each.op ? `${OPERATORS[each.op]} ` : ""}${show(bytesOf(each.data))}`;
    }
    case "lookup": {
      const [key, set] = [registers.key(each.sreg), setText(each.set!)];
      if (each.dreg === undefined) return `${key} ${each.flags ? "!= " : ""}${set}`;
      if (each.dreg === VERDICT_REGISTER) return `${key} vmap ${set}`;
      return registers.set(each.dreg, { name: `${key} map ${set}`, show: hex });
    }
    case "dynset": {
      const timeout = each.timeout ? ` timeout ${each.timeout / 1000}s` : "";
      const verb = ["add", "update", "delete"][each.op ?? 0];
      const inner = each.inner && statementText(each.inner, registers, setText);
      return `${verb} @${each.set} { ${registers.key(each.sreg)}${timeout}${
        inner ? ` ${inner}` : ""
      } }`;
    }
    case "nat": {
      const address = each.addressReg
        ? valueIn(each.addressReg, addressText(each.family === 2 ? 4 : 16))
        : "";
      const port = each.portReg ? ` : ${valueIn(each.portReg, inet_service.read)}` : "";
      return `${each.type ? "dnat" : "snat"} to ${address}${port}`;
    }
    case "dup": {
      const to = each.addressReg ? `${registers.get(each.addressReg).name} device ` : "";
      return `dup to ${to}${each.deviceReg ? valueIn(each.deviceReg, integer.read) : "any"}`;
    }
    case "fwd":
      return `fwd to ${valueIn(each.deviceReg, integer.read)}`;
    case "masq":
      return "masquerade";
    case "limit": {
      const rate = `${each.flags ? "over " : ""}${each.rate}${each.type ? " bytes" : ""}`;
      return `limit rate ${rate}/${each.seconds === 1 ? "second" : `${each.seconds}s`}`;
    }
    case "log":
      return each.group === undefined ? "log" : `log group ${each.group}`;
    case "reject":
      return each.type === 1 ? "reject with tcp reset" : "reject";
    case "counter":
      return `counter packets ${each.packets} bytes ${each.bytes}`;
  }
}

function otherText(
  { kernelName, attributes: data }: OtherExpression,
  registers: Registers,
): string {
  const [, first, second, third, fourth] = attributes(data);
  if (kernelName === "range") {
    const { name, show } = registers.get(networkNumber(first));
    const [from, to] = [third, fourth].map((each) => show(bytesOf(readData(each))));
    return `${name} ${networkNumber(second) ? "!= " : ""}${from}-${to}`;
  }
  // iptables-nft puts its extensions in `match` and `target` expressions.
  if (kernelName === "match" && text(first) === "comment") {
    return `comment ${JSON.stringify(text(third).replace(/\0.*/s, ""))}`;
  }
  if (kernelName === "match" || kernelName === "target") return `xt ${kernelName} ${text(first)}`;
  // The unknown expression may have filled a register, whose earlier contents must not be shown as
  // its value.
  registers.set(1, { name: "?", show: hex });
  return `[${kernelName}]`;
}

function fieldOf(
  each: Expression & { name: "payload" | "meta" | "ct" },
  networkHeaders: readonly string[],
): Operand {
  if (each.name === "payload") {
    return headerField(each.base ?? 0, each.offset ?? 0, each.length ?? 0, networkHeaders);
  }
  const key = nameIn(each.name === "meta" ? MetaKey : CtKey, each.key);
  const direction = each.name === "ct" && each.direction !== undefined
    ? `${CT_TYPES.direction(Uint8Array.of(each.direction))} `
    : "";
  const show = (each.name === "meta" ? META_TYPES : CT_TYPES)[key] ?? hex;
  return { name: `${each.name} ${direction}${key}`, show };
}

/** IPv4 and IPv6 addresses start at different offsets, so the offset identifies the family. */
function headerField(
  base: number,
  offset: number,
  length: number,
  networkHeaders: readonly string[],
): Operand {
  for (const [header, fields] of Object.entries(HEADER_FIELDS)) {
    if (base !== (header === "th" ? Base.TRANSPORT : Base.NETWORK)) continue;
    if (header !== "th" && !networkHeaders.includes(header)) continue;
    for (const [field, [start, whole]] of Object.entries(fields)) {
      const fits = header === "th" ? length === whole : length <= whole && length > whole / 16;
      if (offset !== start || !fits) continue;
      return {
        name: `${header} ${field}`,
        show: header === "th" ? inet_service.read : addressText(whole),
      };
    }
  }
  return { name: `${HEADERS[base] ?? "@ih"},${8 * offset},${8 * length}`, show: hex };
}

/** For a prefix of whole bytes, nft compares only those bytes, so a short constant is a CIDR. */
function addressText(length: number): Operand["show"] {
  return (bytes) => {
    const address = (length === 4 ? ipv4_addr : ipv6_addr)
      .read(Uint8Array.from({ length }, (_, i) => bytes[i] ?? 0));
    return bytes.length < length ? `${address}/${8 * bytes.length}` : address;
  };
}

function interfaceText(bytes: Uint8Array): string {
  return ifname.read(bytes.includes(0) ? bytes : Uint8Array.of(...bytes, 0x2a));
}

function flagsOf(flags: Record<string, number>): Operand["show"] {
  return (bytes) => {
    const names = Object.keys(flags).filter((name) => hostUint32(bytes) & flags[name]);
    const isWhole = names.reduce((sum, name) => sum + flags[name], 0) === hostUint32(bytes);
    return isWhole && names.length ? names.join() : integer.read(bytes);
  };
}

function nameIn(numbers: Record<string, number>, number = 0): string {
  return Object.keys(numbers).find((name) => numbers[name] === number) ?? `key ${number}`;
}

function bytesOf(data: Data = []): Uint8Array {
  return Uint8Array.from("code" in data ? [] : data);
}
