import type { Ruleset } from "../../rules/nft/mod.ts";
import type { Committed } from "../dataplane/reconciler.ts";
import type { AgentContext } from "../feature/feature.ts";
import type { Observer } from "../feature/observer.ts";
import { log } from "../log/mod.ts";

/** Reports each problem with a Service or the Node once, and again only if it goes and returns. */
export class ProblemLog implements Observer {
  /** The messages that have been reported, by Service. */
  readonly #known = new Map<string, ReadonlySet<string>>();
  #nodeIsMissing = false;
  #remarks: readonly string[] = [];
  #checkedSelector?: string;

  constructor(private readonly agent: Pick<AgentContext, "view" | "report">) {}

  committed(commit: Committed): void {
    const { ruleset } = commit;
    this.#checkPrimaries(ruleset);
    if (commit.scope === "adopted") return;
    this.#checkNode(ruleset, commit.expectsNode);
    if (commit.scope === "full" && commit.expectsNode) this.#checkSelector(ruleset);
    const services = commit.scope === "partial"
      ? commit.affected
      : new Set([...this.#known.keys(), ...ruleset.state.serviceKeys()]);
    for (const service of services) {
      const problems = new Map(ruleset.problemsOf(service).map((each) => [each.message, each]));
      for (const [message, problem] of problems) {
        if (!this.#known.get(service)?.has(message)) this.agent.report(problem);
      }
      if (problems.size) this.#known.set(service, new Set(problems.keys()));
      else this.#known.delete(service);
    }
  }

  #checkPrimaries({ context: { strayPrimaries } }: Ruleset): void {
    if (!strayPrimaries.length && !this.#remarks.length) return;
    const logged = this.#remarks;
    this.#remarks = strayPrimaries.map(({ remark }) => remark!);
    for (const remark of this.#remarks) if (!logged.includes(remark)) log.warn(remark);
    if (!strayPrimaries.length) log.info("The primary address is as it should be again");
  }

  #checkSelector({ state }: Ruleset): void {
    const { serviceSelector } = this.agent.view().settings.cluster;
    if (serviceSelector === this.#checkedSelector) return;
    this.#checkedSelector = serviceSelector;
    if (!serviceSelector || state.slicesOf("default/kubernetes").length) return;
    log.warn(
      "--service-selector leaves out the Service default/kubernetes, so pods here cannot reach " +
        "the API server by it. If they need to, select with != or notin, which pass unlabelled objects",
    );
  }

  #checkNode({ context: { nodeExists, settings } }: Ruleset, expectsNode: boolean): void {
    const isMissing = expectsNode && !nodeExists;
    if (isMissing === this.#nodeIsMissing) return;
    this.#nodeIsMissing = isMissing;
    if (!isMissing) return log.info(`Found the Node "${settings.nodeName}"`);
    log.warn(
      `There is no Node named "${settings.nodeName}" in the cluster. Services are served, but ` +
        "Local traffic policies, topology hints and NodeCIDR detection depend on it. " +
        "Give the name that `kubectl get nodes` shows, with --hostname-override or $NODE_NAME",
    );
  }
}
