/** Reports the Services of our class that no node announces. It runs without `--announce` too. */
import { cidrContains, type Service, subnetsOf } from "../../rules/model/mod.ts";
import type { Ruleset } from "../../rules/nft/mod.ts";
import { isUnplaced, whyNoNodeAnnounces } from "../../rules/vip/unannounced.ts";
import { attempt } from "../async/mod.ts";
import { readHost } from "../linux/net/host_addresses.ts";
import { listLinks } from "../linux/net/links.ts";
import { type Neighbour, readNeighbour, solicitNeighbour } from "../linux/net/neighbours.ts";

/** After a change, the controller and the other nodes get this long to give the VIP a node. */
const SETTLE_MS = 3000;
/** The kernel gives up on an address after three requests, a second apart. */
const ANSWER_MS = 3500;
/** Other nodes start and stop without notice, so the check is repeated while it has a subject. */
const REPEAT_MS = 30_000;
const MOST_SOLICITATIONS = 64;

export class UnannouncedServices {
  #ruleset?: Ruleset;
  readonly #unplaced = new Map<string, Service>();
  #messages: ReadonlyMap<Service, string> = new Map();
  #timer?: ReturnType<typeof setTimeout>;
  #repeat?: ReturnType<typeof setTimeout>;
  #isOutdated = false;

  /** Without `keys`, any Service may have changed. */
  update(ruleset: Ruleset, keys?: Iterable<string>): void {
    const { state, state: { services }, context } = this.#ruleset = ruleset;
    if (!keys) this.#unplaced.clear();
    for (const key of keys ?? services.keys()) {
      const service = services.get(key);
      if (!service || !isUnplaced(service, state, context)) this.#unplaced.delete(key);
      else {
        // A change of endpoints alone can wait for the next repeat.
        this.#isOutdated ||= this.#unplaced.get(key) !== service;
        this.#unplaced.set(key, service);
      }
    }
    this.#plan();
  }

  /** The last check's findings. */
  messages(): string[] {
    return [...this.#messages].filter(([service]) => this.#unplaced.get(service.key) === service)
      .map(([, text]) => text);
  }

  close(): void {
    clearTimeout(this.#timer);
    clearTimeout(this.#repeat);
  }

  #plan(): void {
    if (!this.#isOutdated || !this.#unplaced.size || this.#timer !== undefined) return;
    this.#timer = setTimeout(() => this.#check(), SETTLE_MS);
  }

  #check(): void {
    this.#isOutdated = false;
    const { state, context } = this.#ruleset!;
    const services = [...this.#unplaced.values()];
    const [subnets, links] = attempt(() => [subnetsOf(readHost()), listLinks()] as const) ??
      [[], []];
    const neighbourAt = (address: string): Neighbour | undefined => {
      const subnet = subnets.find(({ cidr }) => cidrContains(cidr, address));
      const link = subnet && links.find(({ name }) => name === subnet.interface);
      return link && { index: link.index, address };
    };
    const isOnLink = (address: string): boolean => neighbourAt(address) !== undefined;
    const asked = services.flatMap(({ loadBalancerIPs = [] }) => loadBalancerIPs)
      .flatMap((address) => neighbourAt(address) ?? []).slice(0, MOST_SOLICITATIONS);
    for (const each of asked) attempt(() => solicitNeighbour(each));

    this.#timer = setTimeout(() => {
      const unanswered = asked.filter((each) =>
        attempt(() => readNeighbour(each))?.state === "failed"
      );
      const isUnanswered = (address: string): boolean =>
        unanswered.some((each) => each.address === address);
      this.#messages = new Map(services.flatMap((service) => {
        const why = whyNoNodeAnnounces(service, state, context, { isOnLink, isUnanswered });
        return why ? [[service, why]] : [];
      }));
      this.#timer = undefined;
      clearTimeout(this.#repeat);
      this.#repeat = setTimeout(() => {
        this.#isOutdated = true;
        this.#plan();
      }, REPEAT_MS);
      this.#plan();
    }, asked.length ? ANSWER_MS : 0);
  }
}
