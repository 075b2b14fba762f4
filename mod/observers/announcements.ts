import type { Announcement } from "../../rules/inspect/announcements.ts";
import { ANNOUNCED, type Ruleset } from "../../rules/nft/mod.ts";
import type { Announcer } from "../announce/announcer.ts";
import { listLeases, removeLease } from "../kernel/leases.ts";
import { describeError, log } from "../log/mod.ts";
import type { Committed, Observed, Observer } from "./observer.ts";

/**
 * Keeps the announced addresses in step with the rules. The node has an address only while they
 * keep its own ports off it: it is taken after a commit, and given up before one.
 */
export class Announcements implements Observer {
  #announcer?: Announcer;
  #loading?: Promise<void>;
  /** What the kernel has, while no commit is under way. */
  #committed?: Ruleset;
  /** The last run's addresses are yet to be adopted or removed. */
  #mayHaveLeftovers = true;
  #told = new Set<string>();

  constructor(private readonly agent: Observed) {}

  announced(): Announcement[] | undefined {
    return this.agent.view().ruleset?.context.lan ? this.#announcer?.report() ?? [] : undefined;
  }

  committing(ruleset: Ruleset): void {
    this.#committed = undefined;
    this.#announcer?.keepOnly((each) => ruleset.announces(each), "it is no longer to be announced");
    if (!this.#mayHaveLeftovers) return;
    for (const lease of listLeases()) if (!ruleset.announces(lease.address)) removeLease(lease);
    this.#mayHaveLeftovers = ruleset.context.lan !== undefined;
  }

  committed(commit: Committed): void {
    if (commit.scope === "adopted") this.committing(commit.ruleset);
    this.#committed = commit.ruleset;
    if (this.#announcer) this.#update(commit.scope === "partial" ? commit.affected : undefined);
    else if (commit.ruleset.context.lan) this.#loading ??= this.#load();
  }

  tick(): void {
    if (!this.#announcer) return;
    this.#tell(this.#announcer.report());
    if (this.agent.view().commits.error) this.#keepOnlyGuarded();
  }

  handOver(): void {
    this.#announcer?.handOver();
  }

  async close(): Promise<void> {
    await this.#loading;
    this.#announcer?.close();
  }

  async #load(): Promise<void> {
    const { Announcer } = await import("../announce/announcer.ts");
    const { agent } = this;
    this.#announcer = new Announcer(() => agent.view().settings.election, agent.metrics.table);
    this.#update();
  }

  #update(services?: Iterable<string>): void {
    if (!this.#committed) return;
    this.#announcer!.update(this.#committed, services);
    this.#mayHaveLeftovers = false;
  }

  /** The rules may have been flushed, and cannot be put back. */
  async #keepOnlyGuarded(): Promise<void> {
    const { dataplane } = this.agent;
    const guarded = new Set<string>();
    for (const family of this.agent.view().ruleset!.context.families) {
      const elements = await dataplane.readElements(family, ANNOUNCED).catch((error) => {
        log.debug("Cannot read the announced addresses", { error: describeError(error) });
      });
      if (!elements) return;
      for (const { key } of elements) guarded.add(key);
    }
    if (this.#committed) return;
    this.#announcer!.keepOnly((each) => guarded.has(each), "the kernel has lost its rules");
  }

  /** Each problem once, for as long as it lasts. */
  #tell(announcements: readonly Announcement[]): void {
    const told = this.#told;
    this.#told = new Set();
    for (const { services, problem } of announcements) {
      for (const service of problem ? services : []) {
        const key = `${service} ${problem!.message}`;
        this.#told.add(key);
        if (!told.has(key)) this.agent.report({ service, ...problem! });
      }
    }
  }
}
