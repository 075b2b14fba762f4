/** Whether the next hop to an endpoint that gave no answer is there at all. */
import type { Link } from "../../../linux/net/links.ts";
import { readNeighbour } from "../../../linux/net/neighbours.ts";
import type { Place } from "../../../linux/sockets/probe.ts";
import type { Host } from "./host.ts";
import { whoHas } from "./who_has.ts";

const MOST_QUESTIONS = 64;

export interface Hop {
  readonly address: string;
  readonly link: Link;
  readonly isRouter: boolean;
  /** The addresses of the endpoints that it leads to. */
  readonly behind: readonly string[];
  /**
   * `unheard`: it answers on the wire, and the kernel does not get the answer.
   * `gone or unheard`: only the kernel could be asked.
   */
  readonly state: "there" | "gone" | "unheard" | "gone or unheard" | "unknown";
}

export function silentHops(host: Host, endpoints: readonly Place[]): Promise<Hop[]> {
  const routed = endpoints.flatMap(({ address }) => {
    const { own, link, gateway, source } = host.routeTo(address) ?? {};
    return !own && link?.mac ? [{ address, link, source, hop: gateway ?? address }] : [];
  });
  const groups = Map.groupBy(routed, ({ link, hop }) => `${link.index} ${hop}`);
  return Promise.all([...groups.values()].map(async (group, i): Promise<Hop> => {
    const [{ address, link, source, hop }] = group;
    const isUnresolved = (): boolean =>
      ["asking", "failed"].includes(
        readNeighbour({ index: link.index, address: hop })?.state ?? "",
      );
    const holders = i < MOST_QUESTIONS ? await whoHas(host, link, source, hop) : undefined;
    const state = holders?.macs.length
      ? isUnresolved() ? "unheard" : "there"
      : holders?.onTheWire
      ? "gone"
      : holders || isUnresolved()
      ? "gone or unheard"
      : "unknown";
    const behind = group.map((each) => each.address);
    return { address: hop, link, isRouter: hop !== address, behind, state };
  }));
}
