/** Connects the VIPs to the agent: to its commits, its status, its metrics and SIGUSR2. */
import { distinct } from "../../rules/model/mod.ts";
import { ANNOUNCED, type Ruleset } from "../../rules/nft/mod.ts";
import { VIP_STATES, type VipStatus } from "../../rules/vip/status.ts";
import type { Committed } from "../dataplane/reconciler.ts";
import type { AgentContext } from "../feature/feature.ts";
import type { Observer } from "../feature/observer.ts";
import type { FeatureStatus } from "../feature/view.ts";
import { listVips, removeVip } from "../linux/net/vip_addresses.ts";
import { type Finding, firstWarnings } from "../log/finding.ts";
import { describeError, log } from "../log/mod.ts";
import { tally } from "../metrics/registry.ts";
import type { Announcer } from "./announcer.ts";
import type { ElectionListener } from "./segment.ts";

type Agent = Pick<
  AgentContext,
  "view" | "beforeCommit" | "report" | "dataplane" | "metrics" | "suspectNode"
>;

export function start(agent: Agent): Observer[] {
  const vips = new VipObserver(agent);
  Deno.addSignalListener("SIGUSR2", () => vips.handOver());
  return [vips];
}

/**
 * Keeps the VIPs in step with the rules. The node may have a VIP only while the rules block the
 * node's own ports on that address. So a VIP is taken after a commit, and released before one.
 */
class VipObserver implements Observer {
  #announcer?: Announcer;
  #loading?: Promise<void>;
  /** The ruleset in the kernel. Absent while a commit is under way, or after one has failed. */
  #committed?: Ruleset;
  /** True until the VIPs that the last run left in the kernel have been adopted or removed. */
  #mayHaveLeftovers = true;
  #reported = new Set<string>();
  readonly #listener: ElectionListener;

  // deno-fmt-ignore
  constructor(private readonly agent: Agent) {
    const { metrics } = agent;
    agent.beforeCommit((ruleset) => this.#committing(ruleset));
    metrics.read("gauge", "edgeproxy_announced_addresses",
      "VIPs on this node's LANs, by state.", () => {
        const states = this.status().announced?.map(({ state }) => state);
        return states && tally("state", VIP_STATES, states);
      });
    const takeovers = metrics.counter("edgeproxy_address_takeovers_total",
      "Times this node took a VIP over from another.");
    const malformedFrames = metrics.counter("edgeproxy_malformed_frames_total",
      "VRRP, ARP and NDP frames from the LAN that were not valid.");
    this.#listener = {
      tookOver(node, isSilent): void {
        takeovers.add(1);
        if (isSilent) agent.suspectNode(node);
      },
      malformedFrame: () => malformedFrames.add(1),
    };
  }

  status(): FeatureStatus {
    return this.agent.view().ruleset?.context.lan
      ? { announced: this.#announcer?.report() ?? [] }
      : {};
  }

  concerns(): Finding[] {
    const messages = distinct(
      this.status().announced?.flatMap(({ problem }) => problem?.message ?? []) ?? [],
    );
    return firstWarnings(
      "NotAnnounced",
      messages,
      "VIPs have problems: see edgeproxy services",
    );
  }

  #committing(ruleset: Ruleset): void {
    this.#committed = undefined;
    this.#announcer?.keepOnly((each) => ruleset.announces(each), "it is no longer to be announced");
    if (!this.#mayHaveLeftovers) return;
    for (const vip of listVips()) if (!ruleset.announces(vip.address)) removeVip(vip);
    this.#mayHaveLeftovers = ruleset.context.lan !== undefined;
  }

  committed(commit: Committed): void {
    if (commit.scope === "adopted") this.#committing(commit.ruleset);
    this.#committed = commit.ruleset;
    if (this.#announcer) this.#update(commit.scope === "partial" ? commit.affected : undefined);
    else if (commit.ruleset.context.lan) this.#loading ??= this.#load();
  }

  tick(): void {
    if (!this.#announcer) return;
    this.#reportProblems(this.#announcer.report());
    if (this.agent.view().commits.error) this.#releaseUnprotected();
  }

  handOver(): void {
    this.#announcer?.handOver();
  }

  async close(): Promise<void> {
    await this.#loading;
    this.#announcer?.close();
  }

  /** The election's code is loaded only if `--announce` is on. */
  async #load(): Promise<void> {
    const { Announcer } = await import("./announcer.ts");
    const { agent } = this;
    this.#announcer = new Announcer(() => agent.view().settings.election, this.#listener);
    this.#update();
  }

  #update(services?: Iterable<string>): void {
    if (!this.#committed) return;
    this.#announcer!.update(this.#committed, services);
    this.#mayHaveLeftovers = false;
  }

  /**
   * Releases the VIPs that the kernel's rules no longer protect. While commits fail, rules that
   * another program has flushed cannot be put back.
   */
  async #releaseUnprotected(): Promise<void> {
    const { dataplane } = this.agent;
    const inRules = new Set<string>();
    for (const family of this.agent.view().ruleset!.context.families) {
      const elements = await dataplane.readElements(family, ANNOUNCED).catch((error) => {
        log.debug("Cannot read the set of VIPs from the kernel", { error: describeError(error) });
      });
      if (!elements) return;
      for (const { key } of elements) inRules.add(key);
    }
    if (this.#committed) return;
    this.#announcer!.keepOnly((each) => inRules.has(each), "the kernel has lost its rules");
  }

  /** Reports each problem once, and again only if it has gone away in between. */
  #reportProblems(vips: readonly VipStatus[]): void {
    const reported = this.#reported;
    this.#reported = new Set();
    for (const { services, problem } of vips) {
      for (const service of problem ? services : []) {
        const key = `${service} ${problem!.message}`;
        this.#reported.add(key);
        if (!reported.has(key)) this.agent.report({ service, ...problem! });
      }
    }
  }
}
