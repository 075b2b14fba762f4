import { cidrContains, type Family, familyOf, parseCidr } from "../../rules/model/mod.ts";
import { type InterfaceAddress, isLinkLocal, listAddresses } from "../linux/net/addresses.ts";
import { type Link, listLinks } from "../linux/net/links.ts";
import { listGatewayRoutes } from "../linux/net/routes.ts";

/** A snapshot of the host's interfaces, addresses and routers. */
export class HostNetwork {
  readonly links: ReadonlyMap<string, Link>;
  readonly macs: ReadonlySet<string | undefined>;
  /** Each next hop of a route, with its interface's index. */
  readonly routers: ReadonlyMap<string, number>;
  readonly #own: readonly InterfaceAddress[];
  readonly #sources = new Map<string, string | undefined>();

  constructor(families: readonly Family[]) {
    const links = listLinks();
    this.links = new Map(links.map((link) => [link.name, link]));
    this.macs = new Set(links.map(({ mac }) => mac));
    this.routers = new Map(
      families.flatMap(listGatewayRoutes).map(({ gateway, index = 0 }) => [gateway!, index]),
    );
    this.#own = listAddresses().filter(({ isVip }) => !isVip);
  }

  /** Leaves out link-local and temporary addresses. */
  addressesOn(index: number): string[] {
    return this.#own.filter((each) =>
      each.index === index && each.lasting && !isLinkLocal(each.address)
    )
      .map(({ address }) => address);
  }

  /** The interface's own address to use as the source of frames about a VIP: link-local in IPv6. */
  sourceFor(index: number, address: string): string | undefined {
    const key = `${index} ${address}`;
    if (this.#sources.has(key)) return this.#sources.get(key);
    const own = this.#own
      .filter((each) => each.index === index && familyOf(each.address) === familyOf(address));
    const source = own.find((each) => isLinkLocal(each.address)) ??
      own.find((each) => cidrContains(parseCidr(`${each.address}/${each.prefixLength}`)!, address));
    this.#sources.set(key, source?.address);
    return source?.address;
  }
}
