import { FAMILIES } from "../../rules/model/mod.ts";
import { TokenBucket } from "../async/mod.ts";
import type { RulesetListener } from "../dataplane/dataplane.ts";
import type { AgentContext } from "../feature/feature.ts";
import type { Observer } from "../feature/observer.ts";
import { hasLegacyTables } from "../linux/firewall/legacy_iptables.ts";
import { readHost } from "../linux/net/host_addresses.ts";
import {
  bridgeFiltering,
  IPV4_FORWARDING,
  IPV6_FORWARDING,
  KernelFiles,
  sysctlPath,
} from "../linux/sysctl.ts";
import { describeWithCommands, type Finding } from "../log/finding.ts";
import { describeError, log } from "../log/mod.ts";
import { factsOf, NO_FACTS } from "../setup/cluster_facts.ts";
import { readHostFacts } from "../setup/host_facts.ts";
import { forwardingTroubles } from "./doctor/forwarding.ts";
import type { FirewallMonitor } from "./firewall/monitor.ts";

/** From a commit to the look, and the least time between two polls. */
const POLL_MS = 5000;
/** A firewall that loads rule by rule drops everything for a moment. */
const SETTLE_MS = 1000;
/** With no sign of a change, for what else a look takes in: links and CNI files. */
const SURVEY_MS = 600_000;
/**
 * Checks take a fiftieth of the time, and may save up for a minute. The wait is capped, since a
 * check may have been slow only because the whole agent was stalled.
 */
const CHECK_RATE = { msPerToken: 50, burst: 1200, longestWaitMs: 60_000 };

/** Notices what on the host keeps Services from working although the rules are right. */
export class HostMonitor implements Observer {
  /** By reason, and then by what is at fault. */
  readonly #found = new Map<string, ReadonlyMap<string, Finding>>();
  #rules?: FirewallMonitor;
  #looking?: Promise<void>;
  #timer?: ReturnType<typeof setTimeout>;
  #hasCommitted = false;
  #silentAtLook?: string;
  #lookedAt = 0;
  #polledAt = 0;
  #changesAtLook = 0;
  readonly #time = new TokenBucket(CHECK_RATE);
  #failure?: string;

  constructor(private readonly agent: Pick<AgentContext, "view" | "dataplane">) {}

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
    if (now < this.#polledAt + POLL_MS || this.#time.waitMs) return this.#looking;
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
    }, Math.max(ms, this.#time.waitMs));
  }

  #addListener(reader: RulesetListener): void {
    const planIfChanged = (): void => {
      if (this.#changes !== this.#changesAtLook) this.#plan(SETTLE_MS);
    };
    this.agent.dataplane.addListener({
      hear: (message) => (reader.hear(message), planIfChanged()),
      missed: () => (reader.missed(), planIfChanged()),
    });
  }

  concerns(): Finding[] {
    return [...this.#found].flatMap(([check, findings]) =>
      [...findings.values()].map((each) => ({ ...each, check }))
    );
  }

  get seesKubeProxyLeftovers(): boolean {
    return Boolean(this.#found.get("KubeProxyLeftovers")?.size);
  }

  #startLooking(): void {
    if (this.#looking) return;
    const start = performance.now();
    this.#looking = this.#look().then(() => this.#failure = undefined, (error) => {
      const failure = `Cannot check the host's firewall and forwarding: ${describeError(error)}`;
      if (failure !== this.#failure) log.warn(failure);
      this.#failure = failure;
    }).then(() => {
      this.#time.takeTimeSince(start);
      this.#lookedAt = this.#polledAt = performance.now();
      this.#looking = undefined;
    });
  }

  async #look(): Promise<void> {
    this.#silentAtLook = readSilentSettings();
    const { settings, ruleset } = this.agent.view();
    const host = readHostFacts(settings);
    const facts = ruleset
      ? factsOf(ruleset.state, settings.rules.nodeName, readHost().addresses)
      : NO_FACTS;
    this.#set("ForwardingOff", forwardingTroubles(host, facts).map((each) => [each.message, each]));

    if (!this.#rules) {
      this.#rules = new (await import("./firewall/monitor.ts")).FirewallMonitor();
      this.#addListener(this.#rules.reader);
    }
    this.#changesAtLook = this.#rules.reader.changes;
    const { drops, leftovers } = await this.#rules.look(host, facts);
    this.#set("ForwardDropped", [...drops]);
    this.#set("KubeProxyLeftovers", leftovers ? [["kube-proxy", leftovers]] : []);
  }

  #set(reason: string, findings: readonly (readonly [string, Finding])[]): void {
    const before = this.#found.get(reason) ?? new Map<string, Finding>();
    const now = new Map(findings);
    for (const [subject, finding] of now) {
      if (!before.has(subject)) log.warn(describeWithCommands(finding), { reason });
    }
    for (const [subject, { message }] of before) {
      if (!now.has(subject)) log.info(`No longer so: ${message.split(/[,.] /)[0]}`, { reason });
    }
    this.#found.set(reason, now);
  }
}

/** What bears on forwarding and sends no notification. Far cheaper to read than a survey is. */

const SYSCTLS = [IPV4_FORWARDING, IPV6_FORWARDING, ...FAMILIES.map(bridgeFiltering)].map(
  sysctlPath,
);

/** Equal answers mean no change. Undefined under iptables-legacy, whose rules may change unseen. */
export function readSilentSettings(): string | undefined {
  const files = new KernelFiles();
  if (hasLegacyTables(files)) return;
  return SYSCTLS.map((path) => files.read(path)).join();
}
