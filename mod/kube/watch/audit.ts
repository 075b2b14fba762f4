import type { Timing } from "../timing.ts";

/**
 * When to list a collection again. Out of our sight the cluster may have been restored from a
 * backup, and have passed our version since. A watch then resumes without complaint, and only a
 * list shows what is different.
 */
export class Audit {
  /** Infinity unless the server's history may not be the one that we followed. */
  dueAt = Infinity;
  #last = -Infinity;

  constructor(private readonly timing: Timing) {}

  plan(): void {
    if (this.dueAt < Infinity) return;
    const soon = performance.now() + this.timing.auditDelayMs * (1 + Math.random());
    this.dueAt = Math.max(soon, this.#last + this.timing.auditPeriodMs);
  }

  /** One that fails comes again a period later, and watching goes on meanwhile. */
  takeIfDue(): boolean {
    if (performance.now() < this.dueAt) return false;
    this.#last = performance.now();
    this.dueAt = this.#last + this.timing.auditPeriodMs;
    return true;
  }

  listed(): void {
    this.dueAt = Infinity;
  }
}
