/** Reports the Services of our class that no node announces. It runs without `--announce` too. */
import type { Service } from "../../rules/model/mod.ts";
import type { Ruleset } from "../../rules/nft/mod.ts";
import { isUnplaced, whyNoNodeAnnounces } from "../../rules/vip/unannounced.ts";
import { attempt } from "../async/mod.ts";
import { type Neighbour, readNeighbour, solicitNeighbour } from "../linux/net/neighbours.ts";
import { routeTo } from "../linux/net/routes.ts";

/** After a change, the controller and the other nodes get this long to give the VIP a node. */
const SETTLE_MS = 3000;
/** The kernel gives up on an address after three requests, a second apart. */
const ANSWER_MS = 3500;
const REPEAT_MS = 30_000;
/** A check looks up no more routes than this, and asks for no more addresses. */
const MOST = { routes: 4096, solicitations: 64 };

export class UnannouncedServices {
  #ruleset?: Ruleset;
  readonly #unplaced = new Set<string>();
  #messages: ReadonlyMap<string, string> = new Map();
  #timer?: ReturnType<typeof setTimeout>;
  #checkedAt = -Infinity;
  #isOutdated = false;

  /** Without `keys`, any Service may have changed. */
  update(ruleset: Ruleset, keys?: Iterable<string>): void {
    const { state: { services }, context } = this.#ruleset = ruleset;
    if (!keys) this.#unplaced.clear();
    for (const key of keys ?? services.keys()) {
      const service = services.get(key);
      if (!service || !isUnplaced(service, context)) this.#unplaced.delete(key);
      else {
        this.#unplaced.add(key);
        this.#isOutdated = true;
      }
    }
    this.#plan();
  }

  /** The last check's findings. Asking starts a new check, if that one is old. */
  messages(): string[] {
    this.#isOutdated ||= performance.now() - this.#checkedAt > REPEAT_MS;
    this.#plan();
    return [...this.#messages].filter(([key]) => this.#unplaced.has(key)).map(([, text]) => text);
  }

  close(): void {
    clearTimeout(this.#timer);
  }

  #plan(): void {
    if (!this.#isOutdated || !this.#unplaced.size || this.#timer !== undefined) return;
    this.#timer = setTimeout(() => this.#check(), SETTLE_MS);
  }

  #check(): void {
    this.#isOutdated = false;
    const { state, context } = this.#ruleset!;
    const services = [...this.#unplaced].flatMap((key): Service | [] =>
      state.services.get(key) ?? []
    );
    const links = new Map<string, Neighbour | undefined>();
    // An address that is not looked up counts as on the link, and so raises no concern.
    const isOnLink = (address: string): boolean => {
      if (!links.has(address) && links.size < MOST.routes) links.set(address, neighbourAt(address));
      return !links.has(address) || links.get(address) !== undefined;
    };
    const asked = services.flatMap(({ loadBalancerIPs = [] }) => loadBalancerIPs.filter(isOnLink))
      .flatMap((address) => links.get(address) ?? []).slice(0, MOST.solicitations);
    for (const each of asked) attempt(() => solicitNeighbour(each));

    this.#timer = setTimeout(() => {
      const unanswered = asked.filter((each) =>
        attempt(() => readNeighbour(each))?.state === "failed"
      );
      const isUnanswered = (address: string): boolean =>
        unanswered.some((each) => each.address === address);
      this.#messages = new Map(services.flatMap((service) => {
        const why = whyNoNodeAnnounces(service, state, context, { isOnLink, isUnanswered });
        return why ? [[service.key, why]] : [];
      }));
      [this.#timer, this.#checkedAt] = [undefined, performance.now()];
      this.#plan();
    }, asked.length ? ANSWER_MS : 0);
  }
}

function neighbourAt(address: string): Neighbour | undefined {
  const { index, gateway } = attempt(() => routeTo(address)) ?? {};
  return index && !gateway ? { index, address } : undefined;
}
