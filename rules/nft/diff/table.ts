import { type Family, inFamily, type NodeContext } from "../../model/mod.ts";
import { Claims, type Frontend, type FrontendChange, shareBackends } from "../../select/mod.ts";
import { FORWARD_FILTER, NODE_PORT_ADDRESSES } from "../names.ts";
import {
  buildChain,
  type Chain,
  type ChainSpec,
  type Element,
  missingFrom,
  type SetSpec,
} from "../parts.ts";
import { baseChains } from "../render/base_chains.ts";
import { type FrontendRules, renderFrontend, sharedElementsOf } from "../render/frontend_rules.ts";
import { needsLargePick } from "../render/large_pick.ts";
import { renderResets } from "../render/resets.ts";
import type { TableEdit } from "./edit.ts";
import { RefCounts } from "./ref_counts.ts";

type ServiceClaims = Iterable<[service: string, claims: readonly Frontend[]]>;

/**
 * The desired contents of one family's table, and the incremental diff when Services change. To
 * save memory, a frontend's own elements are not stored but rendered when needed.
 */
export class Table {
  readonly nodePortAddresses: readonly string[];
  readonly claims: Claims;
  readonly #chains = new RefCounts<Chain>();
  readonly #sets = new RefCounts<SetSpec>();
  readonly #sharedElements = new RefCounts<Element>();

  constructor(
    readonly family: Family,
    private readonly context: NodeContext,
    services: ServiceClaims,
  ) {
    this.nodePortAddresses = inFamily(family, context.nodePortAddresses);
    this.claims = new Claims(this.nodePortAddresses);
    for (const chain of baseChains(family, context)) this.#retainChain(chain);
    for (const [service, claims] of services) this.claims.set(service, claims);
    for (const frontend of this.claims.winners()) this.#retain(frontend);
  }

  chains(): Iterable<Chain> {
    return this.#chains.values();
  }

  sets(): Iterable<SetSpec> {
    return this.#sets.values();
  }

  chain(name: string): Chain | undefined {
    return this.#chains.get(name);
  }

  set(name: string): SetSpec | undefined {
    return this.#sets.get(name);
  }

  /** Whether the kernel's chain of this name should be deleted. */
  rejects(chain: string): boolean {
    // `setup` adds this chain just before it turns forwarding on, and the agent learns that later.
    const isEarly = chain === FORWARD_FILTER && this.context.forwarding?.[this.family] === "off";
    return !this.chain(chain) && !isEarly;
  }

  /** Returns undefined if no frontend has this id. */
  render(id: string, spare = false): FrontendRules | undefined {
    const frontend = this.claims.winner(id);
    return frontend && renderFrontend(frontend, this.context, spare);
  }

  *elements(): Generator<Element> {
    for (const key of this.nodePortAddresses) yield { set: NODE_PORT_ADDRESSES, key };
    yield* this.#sharedElements.values();
    for (const frontend of this.claims.winners()) {
      yield* renderFrontend(frontend, this.context).elements;
    }
  }

  /** Replaces these Services' claims. The cost depends on them, not on the size of the table. */
  update(services: ServiceClaims): { edit: TableEdit; changes: FrontendChange[] } {
    const formerWinners = new Map<string, Frontend | undefined>();
    for (const [service, claims] of services) this.claims.set(service, claims, formerWinners);
    const changes = [...formerWinners]
      .map(([id, before]): FrontendChange => ({ before, after: this.claims.winner(id) }))
      .filter(({ before, after }) => before !== after);

    for (const parts of [this.#chains, this.#sets, this.#sharedElements]) parts.startRecording();
    const remove: Element[] = [];
    const add: Element[] = [];
    // Release all the old frontends first, so that a chain that a port's addresses share is
    // rebuilt.
    const groups = grouped(changes);
    const released = groups.map(({ before, users }) =>
      before ? this.#release(before, users).elements : []
    );
    for (const [i, { after, users }] of groups.entries()) {
      const was = released[i];
      const now = after ? this.#retain(after, users).elements : [];
      remove.push(...missingFrom(now, was));
      add.push(...missingFrom(was, now));
    }
    const chains = this.#chains.finishRecording((a, b) => a === b || sameRules(a, b.fingerprints));
    const sets = this.#sets.finishRecording();
    const shared = this.#sharedElements.finishRecording();
    const edit: TableEdit = {
      family: this.family,
      addSets: sets.put,
      writeChains: chains.put,
      newChains: chains.made,
      retireChains: chains.gone.map(({ name }) => name),
      retireSets: sets.gone.map(({ name }) => name),
      remove: remove.concat(shared.gone),
      add: add.concat(shared.put),
    };
    return { edit, changes };
  }

  #retain(frontend: Frontend, users = 1): FrontendRules {
    const rules = renderFrontend(frontend, this.context);
    if (rules.chain) this.#retainChain(rules.chain, users);
    this.#retainElements(sharedElementsOf(frontend, this.context));
    const resets = renderResets(frontend);
    resets?.chains.forEach((chain) => this.#retainChain(chain));
    this.#retainElements(resets?.elements);
    return rules;
  }

  #release(frontend: Frontend, users: number): FrontendRules {
    const rules = renderFrontend(frontend, this.context);
    if (rules.chain) this.#releaseChain(rules.chain, users);
    this.#releaseElements(sharedElementsOf(frontend, this.context));
    const resets = renderResets(frontend);
    resets?.chains.forEach((chain) => this.#releaseChain(chain));
    this.#releaseElements(resets?.elements);
    return rules;
  }

  #retainChain(spec: ChainSpec, users = 1): void {
    this.#chains.retain(spec.name, (former) => {
      const isSame = spec.inputs !== undefined && spec.inputs === former?.inputs;
      const chain = isSame ? former! : buildChain(spec);
      for (const next of chain.chains ?? []) this.#retainChain(next);
      for (const set of chain.sets ?? []) this.#sets.retain(set.name, () => set);
      this.#retainElements(chain.elements);
      return chain;
    }, users);
  }

  #releaseChain({ name }: ChainSpec, users = 1): void {
    const unused = this.#chains.release(name, users);
    for (const chain of unused?.chains ?? []) this.#releaseChain(chain);
    for (const set of unused?.sets ?? []) this.#sets.release(set.name);
    this.#releaseElements(unused?.elements);
  }

  #retainElements(elements: readonly Element[] = []): void {
    for (const element of elements) this.#sharedElements.retain(element.key, () => element);
  }

  #releaseElements(elements: readonly Element[] = []): void {
    for (const element of elements) this.#sharedElements.release(element.key);
  }
}

/**
 * Groups the changes that need only one rendering. When only the endpoints of a large Service
 * change, its addresses keep their elements and all lead to one chain. So only the first is
 * rendered, and `users` counts them all as users of that chain. That does not hold for endpoints
 * on a node that is down, which have an element for each address.
 */
function grouped(changes: readonly FrontendChange[]): (FrontendChange & { users: number })[] {
  const isLarge = (frontend: Frontend): boolean =>
    !frontend.selection.onDownNodes && needsLargePick(frontend, frontend.selection) &&
    needsLargePick(frontend, frontend.outsiderSelection ?? frontend.selection);
  const groups: (FrontendChange & { users: number })[] = [];
  for (const { before, after } of changes) {
    const first = groups.at(-1);
    const follows = before && after && before.service === after.service &&
      before.type === after.type && after.type === first?.after?.type &&
      before.type === first.before?.type && shareBackends(before, first.before) &&
      shareBackends(after, first.after) &&
      before.selection.isForVips === after.selection.isForVips &&
      isLarge(before) && isLarge(after);
    if (follows) first.users++;
    else groups.push({ before, after, users: 1 });
  }
  return groups;
}

export function sameRules(chain: Chain, fingerprints: readonly string[]): boolean {
  return chain.fingerprints.join() === fingerprints.join();
}
