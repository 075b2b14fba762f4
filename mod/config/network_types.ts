/** The value types for addresses, ranges, URLs and interface names. */
import { familyOf, joinHostPort, parseAddress, parseCidr } from "../../rules/model/mod.ts";
import type { ListenAddress } from "./settings.ts";
import { integer, listOf, MAX_TEXT_LENGTH, scalar, type ValueType } from "./value_types.ts";

export const address: ValueType<string> = scalar(
  "IP",
  "an IP address, such as 192.168.1.10",
  parseAddress,
);

export const cidr: ValueType<string> = scalar("CIDR", "a range such as 10.0.0.0/24", parseCidr);

export const cidrOfEachFamily: ValueType<readonly string[]> = {
  placeholder: "CIDR[,CIDR]",
  expected: "a range such as 10.244.0.0/16, or one of each family: 10.244.0.0/16,fd00:244::/56",
  parse(raw: unknown): readonly string[] | undefined {
    const cidrs = listOf(cidr).parse(raw);
    return cidrs && new Set(cidrs.map(familyOf)).size === cidrs.length ? cidrs : undefined;
  },
  format: (cidrs) => cidrs.join(","),
};

export const nodePortAddress: ValueType<string> = scalar(
  "WHERE",
  "all, primary, localhost or a range such as 192.168.1.0/24",
  (word) => /^(?:all|primary|localhost)$/i.test(word) ? word.toLowerCase() : parseCidr(word),
);

/** An empty value parses as null, which turns the listener off. */
export function listenAddress(defaultPort: number): ValueType<ListenAddress | null> {
  const parse = (text: string): ListenAddress | null | undefined => {
    if (!text) return null;
    const [, host = text, digits] = /^(\[.*\]|[^:]*)(?::(\d+))?$/.exec(text) ?? [];
    const hostname = parseAddress(host.replace(/^\[(.*)\]$/, "$1") || "0.0.0.0");
    const port = digits ? integer(1, 65535).parse(String(Number(digits))) : defaultPort;
    return hostname && port ? { hostname, port } : undefined;
  };
  return {
    ...scalar("IP:PORT", `an IP address and a port, such as 0.0.0.0:${defaultPort}`, parse),
    format: (value) => value ? joinHostPort(value.hostname, value.port) : "",
  };
}

/** The kernel allows 15 bytes. nftables would read `*` and `\` as a pattern. */
export const interfaceName: ValueType<string> = scalar(
  "NAME",
  "at most 15 characters of an interface's name, with no space or wildcard, such as cni0",
  (name) => /^[!-~]{0,15}$/.test(name) && !/[/:*\\"]/.test(name) ? name : undefined,
);

export const interfacePattern: ValueType<string> = scalar(
  "NAME",
  "an interface's name, or its start and a *, such as eth0 or en*",
  (name) => interfaceName.parse(name.replace(/\*$/, "")) === undefined ? undefined : name,
);

export const serverUrl: ValueType<string> = scalar(
  "URL",
  "a URL with no user or password, such as https://10.0.0.1:6443",
  (text) => {
    if (!text) return "";
    if (text.length > MAX_TEXT_LENGTH) return undefined;
    const url = URL.parse(text.includes("://") ? text : `https://${text}`);
    if (!url || !/^https?:$/.test(url.protocol) || url.username || url.password) return undefined;
    return url.origin + url.pathname.replace(/\/+$/, "");
  },
);
