import type { Overhearer } from "../dataplane/dataplane.ts";
import type { Concern } from "../inspect/view.ts";
import { readHost } from "../kernel/host_addresses.ts";
import { describeError, log } from "../log/mod.ts";
import { forwardingTroubles } from "../setup/checks/forwarding.ts";
import { factsOf, NO_FACTS } from "../setup/facts.ts";
import { describeFinding, type Finding } from "../setup/finding.ts";
import type { RuleWatch } from "../setup/rule_watch.ts";
import { readSilentSettings } from "../setup/silent_settings.ts";
import { surveyHost } from "../setup/survey.ts";
import type { Observed, Observer } from "./observer.ts";

/** From a commit to the look, and the least time between two polls. */
const POLL_MS = 5000;
/** A firewall that loads rule by rule drops everything for a moment. */
const SETTLE_MS = 1000;
/** With no sign of a change, for what else a look takes in: links and CNI files. */
const SURVEY_MS = 600_000;
/** Looking gets one part of the time in so many, and may save up for a minute. */
const TIME_SHARE = 50;
const SAVINGS_MS = 60_000;
/** A look may have been long only because the agent stood still meanwhile. */
const LONGEST_REST_MS = 60_000;

/** Notices what on the host keeps Services from working although the rules are right. */
export class HostWatch implements Observer {
  /** By reason, and then by what is at fault. */
  readonly #found = new Map<Concern["reason"], ReadonlyMap<string, string>>();
  #rules?: RuleWatch;
  #looking?: Promise<void>;
  #timer?: ReturnType<typeof setTimeout>;
  #hasCommitted = false;
  #silentAtLook?: string;
  #lookedAt = 0;
  #polledAt = 0;
  #changesAtLook = 0;
  #restsUntil = -Infinity;
  #failure?: string;

  constructor(private readonly agent: Observed) {}

  committed(): void {
    if (this.#hasCommitted) this.#plan(POLL_MS);
    else this.#startLooking();
    this.#hasCommitted = true;
  }

  hostChanged(): void {
    this.#plan(SETTLE_MS);
  }

  tick(): void {
    this.asked();
  }

  /** The bridge settings and iptables-legacy send no notifications. */
  asked(): Promise<void> | undefined {
    const now = performance.now();
    if (now < Math.max(this.#polledAt + POLL_MS, this.#restsUntil)) return this.#looking;
    this.#polledAt = now;
    if (this.#timer === undefined && this.#mayBeOutdated()) this.#startLooking();
    return this.#looking;
  }

  close(): void {
    clearTimeout(this.#timer);
  }

  #mayBeOutdated(): boolean {
    return performance.now() > this.#lookedAt + SURVEY_MS ||
      this.#failure !== undefined || this.concerns().length > 0 ||
      this.#silentAtLook === undefined || this.#silentAtLook !== readSilentSettings();
  }

  get #changes(): number {
    return this.#rules?.reader.changes ?? 0;
  }

  /** A firewall that is still changing puts the look off, but not for ever. */
  #plan(ms: number, latest = performance.now() + POLL_MS): void {
    if (this.#timer !== undefined) return;
    const changes = this.#changes;
    this.#timer = setTimeout(() => {
      this.#timer = undefined;
      const isUnsettled = changes !== this.#changes && performance.now() < latest;
      if (isUnsettled || this.#looking) this.#plan(SETTLE_MS, latest);
      else this.#startLooking();
    }, Math.max(ms, this.#restsUntil - performance.now()));
  }

  #overhear(reader: Overhearer): void {
    const planIfChanged = (): void => {
      if (this.#changes !== this.#changesAtLook) this.#plan(SETTLE_MS);
    };
    this.agent.dataplane.overhear({
      hear: (message) => (reader.hear(message), planIfChanged()),
      missed: () => (reader.missed(), planIfChanged()),
    });
  }

  concerns(): Concern[] {
    return [...this.#found].flatMap(([reason, messages]) =>
      [...messages.values()].map((message) => ({ reason, message }))
    );
  }

  #startLooking(): void {
    if (this.#looking) return;
    const start = performance.now();
    this.#looking = this.#look().then(() => this.#failure = undefined, (error) => {
      const failure = `Cannot check the host's firewall and forwarding: ${describeError(error)}`;
      if (failure !== this.#failure) log.warn(failure);
      this.#failure = failure;
    }).then(() => {
      const now = performance.now();
      const paidUpAt = Math.max(this.#restsUntil, start - SAVINGS_MS) + (now - start) * TIME_SHARE;
      this.#restsUntil = Math.min(paidUpAt, now + LONGEST_REST_MS);
      this.#lookedAt = this.#polledAt = now;
      this.#looking = undefined;
    });
  }

  async #look(): Promise<void> {
    this.#silentAtLook = readSilentSettings();
    const { settings, ruleset } = this.agent.view();
    const host = surveyHost(settings);
    const facts = ruleset
      ? factsOf(ruleset.state, settings.rules.nodeName, readHost().addresses)
      : NO_FACTS;
    this.#set("ForwardingOff", forwardingTroubles(host, facts).map((each) => [each.message, each]));

    if (!this.#rules) {
      this.#rules = new (await import("../setup/rule_watch.ts")).RuleWatch();
      this.#overhear(this.#rules.reader);
    }
    this.#changesAtLook = this.#rules.reader.changes;
    const { drops, leftovers } = await this.#rules.look(host, facts);
    this.#set("ForwardDropped", [...drops]);
    this.#set("KubeProxyLeftovers", leftovers ? [["kube-proxy", leftovers]] : []);
  }

  #set(reason: Concern["reason"], findings: readonly (readonly [string, Finding])[]): void {
    const before = this.#found.get(reason) ?? new Map<string, string>();
    const now = new Map(findings.map(([subject, finding]) => [subject, inWords(finding)]));
    for (const [subject, message] of now) if (!before.has(subject)) log.warn(message, { reason });
    for (const [subject, message] of before) {
      if (!now.has(subject)) log.info(`No longer so: ${message.split(/[,.] /)[0]}`, { reason });
    }
    this.#found.set(reason, now);
  }
}

function inWords(finding: Finding): string {
  return describeFinding(finding) +
    (finding.commands?.map((each) => `: \`${each}\``).join("") ?? "");
}
