/** This node's interfaces, routes and sysctls, and this process's capabilities, for one command. */
import { cidrContains, type Family, familyOf, parseCidr } from "../../../../rules/model/mod.ts";
import { FlowReader } from "../../../dataplane/flow_reader.ts";
import { hasCapability } from "../../../linux/capabilities.ts";
import { type InterfaceAddress, listAddresses } from "../../../linux/net/addresses.ts";
import { type Link, listLinks } from "../../../linux/net/links.ts";
import { PodNamespaces } from "../../../linux/net/namespaces.ts";
import { defaultRoute, type Route, routeTo } from "../../../linux/net/routes.ts";
import { KernelFiles, sysctlPath } from "../../../linux/sysctl.ts";

/** A route, with the interface that it leaves by. */
export interface LinkRoute extends Pick<Route, "index" | "gateway" | "source"> {
  /** The destination is an address of this host. */
  readonly own: boolean;
  readonly link?: Link;
}

/** An Ethernet interface, and this node's address in one of its subnets. */
export interface Lan {
  readonly link: Link;
  readonly source: string;
}

export class HostInspector {
  readonly links = listLinks();
  readonly addresses = listAddresses();
  readonly files = new KernelFiles();
  readonly hasNetAdmin = hasCapability("NET_ADMIN");
  readonly hasNetRaw = hasCapability("NET_RAW");
  readonly namespaces = new PodNamespaces();
  readonly flows = new FlowReader();
  readonly #routes = new Map<string, LinkRoute | undefined>();

  routeTo(address: string): LinkRoute | undefined {
    if (!this.#routes.has(address)) {
      const route = routeTo(address);
      this.#routes.set(
        address,
        route && { ...route, own: route.type === "local", link: this.#link(route.index) },
      );
    }
    return this.#routes.get(address);
  }

  isOwn(address: string): boolean {
    return this.routeTo(address)?.own === true;
  }

  hasAddress(link: Link | undefined, address: string | undefined): boolean {
    return this.addresses.some((each) => each.index === link?.index && each.address === address);
  }

  /** Finds the LAN on which other hosts would ask for the address by ARP or NDP. */
  lanOf(address: string): Lan | undefined {
    const spans = ({ address: own, prefixLength, index }: InterfaceAddress): boolean =>
      prefixLength < (familyOf(own) === "ip" ? 32 : 128) && Boolean(this.#link(index)?.mac) &&
      cidrContains(parseCidr(`${own}/${prefixLength}`)!, address);
    const all = this.addresses.filter(spans).sort((a, b) => b.prefixLength - a.prefixLength);
    const best = all.find((each) => each.address !== address) ?? all[0];
    return best && { link: this.#link(best.index)!, source: best.address };
  }

  uplink(family: Family): Link | undefined {
    return this.#link(defaultRoute(family)?.index);
  }

  /** Finds a pod's network namespace, if the pod is on this node and the command may enter it. */
  namespaceOf(address: string): number | undefined {
    const { own, gateway, index } = this.routeTo(address) ?? {};
    if (own || gateway || index === undefined) return undefined;
    const toPod = (link: Link): boolean =>
      link.kind === "veth" && (link.index === index || link.master === index);
    return this.namespaces.find(address, this.links.filter(toPod));
  }

  sysctl(name: string): number | undefined {
    return this.files.readNumber(sysctlPath(name));
  }

  close(): void {
    this.namespaces.close();
    this.flows.close();
  }

  #link(index: number | undefined): Link | undefined {
    return this.links.find((each) => each.index === index);
  }
}
