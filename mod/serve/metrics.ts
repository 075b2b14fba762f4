/** What the agent records as it works. Nothing is formatted, or loaded, until the first scrape. */
import type { Metric, Registry } from "prom-client";
import { FAMILIES, type Family, FAMILY_NAMES, type Kind } from "../../rules/model/mod.ts";
import type { Reading } from "./instruments.ts";
import { MetricTable, type Readings } from "./metric_table.ts";

export class Metrics {
  /** The families that this host serves. One transaction holds both, so both get its figures. */
  families = FAMILIES;
  readonly table = new MetricTable();
  readonly #startedAt = Date.now();

  constructor(private readonly read: () => Readings | Promise<Readings>) {}

  /** Objects of this kind changed, or with no kind something else did, and a commit is due. */
  queued(kind?: Kind, count = 1): void {
    const { serviceChanges, servicesPending, sliceChanges, slicesPending } = this.table;
    if (kind === "Service") [serviceChanges, servicesPending].forEach((each) => each.add(count));
    if (kind === "EndpointSlice") [sliceChanges, slicesPending].forEach((each) => each.add(count));
    for (const each of this.families) {
      this.table.lastQueued.set(Date.now() / 1000, FAMILY_NAMES[each]);
    }
  }

  /** With no scope, there was nothing to tell the kernel. */
  committed(seconds: number, scope?: "full" | "partial"): void {
    const { table } = this;
    for (const family of this.families) {
      table.lastSynced.set(Date.now() / 1000, FAMILY_NAMES[family]);
      if (!scope) continue;
      table.sync.observe(seconds, FAMILY_NAMES[family]);
      table[scope].observe(seconds, FAMILY_NAMES[family]);
    }
    table.servicesPending.set(0);
    table.slicesPending.set(0);
  }

  /** A slice with a new `triggered` time is now in the kernel. */
  programmed(family: Family, triggered: number): void {
    // A change from before the start would measure our downtime, and not our speed.
    if (triggered < this.#startedAt) return;
    const seconds = Math.max(0, Date.now() - triggered) / 1000;
    this.table.programming.observe(seconds, FAMILY_NAMES[family]);
  }

  failed(which: "syncFailures" | "cleanupFailures"): void {
    for (const family of this.families) this.table[which].add(1, FAMILY_NAMES[family]);
  }

  sweptFlows(family: Family, seconds: number, deleted: number): void {
    this.table.sweep.observe(seconds, FAMILY_NAMES[family]);
    this.table.sweptFlows.add(deleted, FAMILY_NAMES[family]);
  }

  /** In Prometheus's text format. */
  async scrape(): Promise<string> {
    // The registry alone: the whole package loads a dozen node: modules.
    const registry: Registry = new (await import("prom-client/lib/registry.js")).default();
    const readings = await this.read();
    for (const metric of Object.values(this.table) as Reading<Readings>[]) {
      const values = metric.samples(readings);
      // A registry formats whatever has a `get`.
      const get = (): object => ({ ...metric, values });
      registry.registerMetric({ name: metric.name, get } as unknown as Metric);
    }
    return registry.metrics();
  }
}
