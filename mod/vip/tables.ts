/** Keeps the kernel's tables for one interface in step with its election. */
import { distinct, FAMILIES, type Family, inFamily } from "../../rules/model/mod.ts";
import type { Command, TableFamily } from "../../rules/nft/json.ts";
import { solicitedNodeGroup } from "../../rules/packet/neighbour.ts";
import {
  deletionOf,
  listVipTables,
  responderLease,
  responderTable,
  trafficTable,
  type VipLink,
  type VipTraffic,
} from "../../rules/vip/tables/mod.ts";
import { Mutex } from "../async/mod.ts";
import type { Dataplane } from "../dataplane/dataplane.ts";
import { setSolicitedGroups } from "../linux/net/neighbours.ts";
import { describeError, log } from "../log/mod.ts";

/** If the agent crashes or hangs, the kernel yields its VIPs this long after the last renewal. */
export const LEASE_SECONDS = 10;

export interface WantedTables {
  readonly link: VipLink;
  readonly traffic: Readonly<Record<Family, VipTraffic>>;
}

/** What is lost with each part that the kernel may refuse. */
const WITHOUT = {
  responder:
    "the rules that answer ARP and NDP, so the agent answers itself, and a restart moves " +
    "its VIPs. They need CONFIG_NFT_FWD_NETDEV, and recent kernels refuse them in a user namespace",
  passOn: "the rules that pass connections on, so a VIP's move resets them. They need " +
    "CONFIG_NFT_DUP_IPV4 and CONFIG_NFT_DUP_IPV6",
  guard: "the rules that answer ping on a VIP, and refuse its other ports",
};

export class VipTables {
  /** The parts that the kernel refused when they were last written. */
  readonly refused = new Set<keyof typeof WITHOUT>();
  readonly #turns = new Mutex();
  /** The inputs of each table that is known to be in the kernel, or to be absent. */
  readonly #written = new Map<TableFamily, string>();
  #wanted?: WantedTables;
  #writing = Promise.resolve();
  #isPlanned = false;

  constructor(private readonly dataplane: Dataplane) {}

  /** Resolves when the kernel has what is wanted now, or has refused it. */
  get settled(): Promise<void> {
    return this.#writing;
  }

  want(tables: WantedTables): void {
    this.#wanted = tables;
    if (this.#isPlanned) return;
    this.#isPlanned = true;
    this.#writing = this.#turns.run(() => {
      this.#isPlanned = false;
      return this.#write(this.#wanted!);
    }).catch((error) => log.error(`Cannot write the VIPs' tables: ${describeError(error)}`));
  }

  /** Makes the next `want` write every table again. */
  distrust(): void {
    this.#written.clear();
  }

  /** Makes the kernel keep its VIPs from other nodes for `seconds`, with no renewal. */
  async extendLease(seconds: number): Promise<void> {
    await this.settled;
    const { link, traffic } = this.#wanted!;
    if (FAMILIES.every((family) => !traffic[family].active.length)) return;
    await this.dataplane.apply(responderLease(link.index, seconds));
  }

  /** The responder comes last, so that the node draws no packet that it cannot yet deal with. */
  async #write({ link, traffic }: WantedTables): Promise<void> {
    const remove = async (family: TableFamily): Promise<void> => {
      const tables = listVipTables(this.dataplane).filter((each) =>
        each.index === link.index && each.family === family
      );
      if (tables.length) await this.dataplane.apply(tables.map(deletionOf));
    };
    for (const family of FAMILIES) {
      const wanted = traffic[family];
      await this.#ifChanged(family, [link.name, wanted], async () => {
        if (wanted.moved.length && await this.#try("passOn", trafficTable(link, family, wanted))) {
          return;
        }
        const guard = wanted.active.length && trafficTable(link, family, { ...wanted, moved: [] });
        if (!guard || !await this.#try("guard", guard)) await remove(family);
      });
    }
    const active = FAMILIES.flatMap((family) => traffic[family].active);
    await this.#ifChanged("netdev", [link.name, link.mac, active], async () => {
      const responder = active.length && responderTable(link, active, LEASE_SECONDS);
      if (!responder || !await this.#try("responder", responder)) await remove("netdev");
    });
    setSolicitedGroups(link.index, distinct(inFamily("ip6", active).map(solicitedNodeGroup)));
  }

  async #ifChanged(
    family: TableFamily,
    inputs: unknown,
    write: () => Promise<void>,
  ): Promise<void> {
    const text = JSON.stringify(inputs);
    if (this.#written.get(family) === text) return;
    this.#written.set(family, text);
    await write().catch((error) => {
      this.#written.delete(family);
      throw error;
    });
  }

  async #try(part: keyof typeof WITHOUT, commands: readonly Command[]): Promise<boolean> {
    try {
      await this.dataplane.apply(commands);
      this.refused.delete(part);
      return true;
    } catch (error) {
      if (!this.refused.has(part)) {
        log.warn(`The kernel refuses ${WITHOUT[part]}`, { error: describeError(error) });
      }
      this.refused.add(part);
      return false;
    }
  }
}
