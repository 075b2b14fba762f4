import { cidrContains, type Family, familyOf, parseCidr } from "../../rules/model/mod.ts";
import { type InterfaceAddress, isLinkLocal, listAddresses } from "../linux/net/addresses.ts";
import { type Link, listLinks } from "../linux/net/links.ts";
import { listGatewayRoutes } from "../linux/net/routes.ts";
import type { Vip } from "../linux/net/vip_addresses.ts";

/** A snapshot of the host's interfaces, addresses and routers. */
export class HostNetwork {
  readonly links: ReadonlyMap<string, Link>;
  readonly macs: ReadonlySet<string | undefined>;
  /** The VIPs that are in the kernel, keyed by address. */
  readonly vips: ReadonlyMap<string, Vip>;
  /** Each next hop of a route, with its interface's index. */
  readonly routers: ReadonlyMap<string, number>;
  /**
   * IPv4 VIPs that the kernel lists before all of their interface's own addresses. That happens
   * when a DHCP client removes the node's address and adds it again.
   */
  readonly listedFirst = new Set<string>();
  readonly #own: readonly InterfaceAddress[];
  readonly #sources = new Map<string, string | undefined>();

  constructor(families: readonly Family[]) {
    const [links, addresses] = [listLinks(), listAddresses()];
    this.links = new Map(links.map((link) => [link.name, link]));
    this.macs = new Set(links.map(({ mac }) => mac));
    this.vips = new Map(addresses.filter((each) => each.isVip).map((e) => [e.address, e]));
    this.routers = new Map(
      families.flatMap(listGatewayRoutes).map(({ gateway, index = 0 }) => [gateway!, index]),
    );
    this.#own = addresses.filter(({ isVip }) => !isVip);
    const ipv4 = addresses.filter(({ address }) => familyOf(address) === "ip");
    for (const inOrder of Map.groupBy(ipv4, ({ index }) => index).values()) {
      const firstOwn = inOrder.findIndex(({ isVip }) => !isVip);
      for (const { address } of inOrder.slice(0, Math.max(firstOwn, 0))) {
        this.listedFirst.add(address);
      }
    }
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
