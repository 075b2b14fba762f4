/** Keeps in use the pods that the cluster wrote off while it could not hear their site. */
import { type Delivery, distinct } from "../../../rules/model/mod.ts";
import { mergeOverrides, NO_OVERRIDES, type Overrides, podKey } from "../../../rules/select/mod.ts";
import {
  type Hold,
  HOLD_ENDINGS,
  type HoldEnding,
  HoldList,
  witnessesOf,
  worthHolding,
  type WriteOff,
  WriteOffs,
} from "../../../rules/site/mod.ts";
import type { AgentContext } from "../../feature/feature.ts";
import type { NodeFacts, Overrider } from "../../feature/observer.ts";
import { log } from "../../log/mod.ts";
import type { Series } from "../../metrics/registry.ts";
import { bootId } from "../../state/clock.ts";
import { GraceClock } from "../grace_clock.ts";
import { HoldSaver } from "./file.ts";
import { HoldProbes } from "./probes.ts";

const TICK_MS = 500;
/** The grace counts only up to the last sign of life, and an idle link gives few. */
const PROOF_MS = 8000;
/** The same goes for a pod's silence, which should end its hold sooner. */
const PROOF_WHILE_FAILING_MS = 2000;

export class Holds implements Overrider {
  readonly #boot = bootId();
  readonly #list = new HoldList(this.#boot, (hold, why) => this.#ended(hold, why));
  readonly #writeOffs = new WriteOffs();
  readonly #saver = new HoldSaver(this.#list);
  #facts?: NodeFacts;
  /** Only while there are holds. */
  #running?: { probes: HoldProbes; clock: GraceClock<Hold>; timer: ReturnType<typeof setInterval> };
  #last?: { revision: number; verdicts?: Overrides; overrides: Overrides };
  #endings: [Hold, HoldEnding][] = [];

  readonly #endedCount: Series;

  constructor(
    private readonly agent: Pick<
      AgentContext,
      "view" | "requestCommit" | "confirmSource" | "metrics"
    >,
  ) {
    this.#endedCount = agent.metrics.counter(
      "edgeproxy_holds_ended_total",
      "Holds that have ended, by cause.",
      "cause",
      HOLD_ENDINGS,
    );
  }

  overrides(facts: NodeFacts, news: Delivery): Overrides {
    const [former, list] = [this.#facts, this.#list];
    const { settings, state, context, host } = this.#facts = facts;
    if (former !== facts) this.#last = undefined;
    this.#saver.use(settings.savedState.directory);
    for (const hold of former ? [] : this.#saver.load()) {
      if (facts.isSaved && hold.spentMs < settings.reconnectGraceMs) list.add(hold);
    }

    let writeOffs: readonly WriteOff[] = [];
    if (settings.reconnectGraceMs && !settings.manifests) {
      writeOffs = worthHolding(this.#writeOffs.unheardIn(news, state, context), state, context);
      const begun = this.#begin(writeOffs, former?.rebooted ? undefined : this.#boot);
      if (!list.isEmpty) this.#review(news, begun, former);
    } else for (const hold of list.all()) list.end(hold, "expired");
    this.#afterChanges();
    for (const writeOff of writeOffs) this.#keepWithdrawn(writeOff);
    if (list.isEmpty) return NO_OVERRIDES;

    const [{ revision }, verdicts] = [list, this.#running?.probes.verdicts];
    if (this.#last?.revision !== revision || this.#last.verdicts !== verdicts) {
      const held = list.overrides(state, context, host, settings.savedState.trustPodAddresses);
      this.#last = {
        revision,
        verdicts,
        overrides: mergeOverrides([held, verdicts ?? NO_OVERRIDES]),
      };
    }
    return this.#last.overrides;
  }

  close(): Promise<void> {
    this.#stop();
    return this.#saver.close();
  }

  /** Returns the Services. */
  #begin(writeOffs: readonly WriteOff[], boot: string | undefined): string[] {
    if (!writeOffs.length) return [];
    for (const { service, endpoint: { address, uid, node } } of writeOffs) {
      this.#list.add({ service, address, uid, node, boot, spentMs: 0 });
    }
    const services = distinct(writeOffs.map(({ service }) => service));
    log.info("The cluster wrote off pods while it could not hear them, so they are held", {
      endpoints: writeOffs.length,
      services: services.slice(0, 10),
    });
    this.#saver.added();
    return services;
  }

  /** A pod that the probes had withdrawn is held too, since it may only have been cut off. */
  #keepWithdrawn({ endpoint }: WriteOff): void {
    const known = this.agent.view().ruleset?.overrides;
    const address = known?.get(podKey(endpoint))?.address ?? endpoint.address;
    const { isDead, deadPorts } = known?.get(address) ?? {};
    if (isDead) this.#running?.probes.takeOver(podKey(endpoint), address, { deadPorts, isDead });
  }

  #review({ changes }: Delivery, begun: readonly string[], former?: NodeFacts): void {
    const { state, host, rebooted } = this.#facts!;
    const touched = changes.flatMap(({ before, object }) =>
      [before, object].flatMap((each) => each?.kind === "EndpointSlice" ? [each.service] : [])
    );
    const services = former?.state === state
      ? distinct([...begun, ...touched])
      : this.#list.services();
    this.#list.review(services, state, !rebooted && !former?.rebooted);
    const known = this.agent.view().ruleset?.overrides;
    // Pods on a node's own network share its address, and one that was found elsewhere needs none.
    this.#list.endReused(changes, (hold) =>
      host.addresses.includes(hold.address) ||
      state.nodes.get(hold.node ?? "")?.addresses.includes(hold.address) ||
      known?.get(podKey(hold))?.address !== undefined);
  }

  #tick(): void {
    const [{ settings, state, context }, { source }] = [this.#facts!, this.agent.view()];
    const [{ probes, clock }, list, { revision }] = [this.#running!, this.#list, this.#list];
    const isReporting = ({ node }: Hold): boolean =>
      !witnessesOf(node, state, context).some((name) => state.nodes.get(name)?.unheard);
    const holds = list.all();
    if (holds.some((each) => probes.isFailing(each))) {
      this.agent.confirmSource(PROOF_WHILE_FAILING_MS);
    } else if (holds.some(isReporting)) this.agent.confirmSource(PROOF_MS);
    for (const [hold, ms] of clock.advance(source, holds.filter(isReporting))) hold.spentMs += ms;
    for (const hold of holds) {
      if (hold.spentMs >= settings.reconnectGraceMs) list.end(hold, "expired");
      // Offline nobody could bring it back, so a pod that is only restarting is just withdrawn.
      else if (probes.hasDied(hold, source)) list.end(hold, "not_answering");
    }
    this.#saver.changed();
    if (list.revision !== revision) this.agent.requestCommit();
  }

  #ended(hold: Hold, why: HoldEnding): void {
    this.#endings.push([hold, why]);
    this.#endedCount.add(1, why);
  }

  #afterChanges(): void {
    if (this.#endings.length) {
      for (const [cause, ended] of Map.groupBy(this.#endings.splice(0), ([, why]) => why)) {
        const some = ended.slice(0, 10).map(([{ service, address }]) => `${service} ${address}`);
        log.info("Holds have ended", { cause, count: ended.length, endpoints: some });
      }
      this.#saver.changed();
    }
    if (this.#list.isEmpty) return this.#stop();
    this.#running ??= {
      probes: new HoldProbes(this.agent, this.#list),
      clock: new GraceClock(),
      timer: setInterval(() => this.#tick(), TICK_MS),
    };
  }

  #stop(): void {
    clearInterval(this.#running?.timer);
    this.#running?.probes.stop();
    this.#running = this.#last = undefined;
  }
}
