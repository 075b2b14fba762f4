/** The state's age, from the ends of watches and the answers to pings. Only a busy collection costs a request. */
import type { Connection } from "../../kube/connection.ts";
import type { Freshness, Horizon } from "../../kube/watch/freshness.ts";
import { listAll } from "../../kube/watch/list.ts";
import type { Resource } from "../../kube/watch/resource.ts";

export class StateAge {
  #isAsking = false;

  /** `nodes` is this node's own, which is the list that costs the server least. */
  constructor(
    private readonly collections: readonly Freshness[],
    private readonly nodes: Resource,
  ) {}

  /** In milliseconds since 1970. */
  get currentAt(): number | undefined {
    const oldest = Math.min(...this.collections.map(({ currentAt }) => currentAt ?? NaN));
    return Math.round(Date.now() - (performance.now() - oldest)) || undefined;
  }

  /** The server has done what was asked of it for `dueAt`. True if that has not settled the age. */
  answered(dueAt: number, connection: Connection): boolean {
    for (const each of this.collections) each.answered(dueAt);
    const isBusy = this.collections.some((each) => each.isBusySince(dueAt));
    if (isBusy) this.#askForVersion(connection);
    return isBusy;
  }

  expect(horizon: Horizon): void {
    for (const each of this.collections) each.expect(horizon);
  }

  async #askForVersion(connection: Connection): Promise<void> {
    if (this.#isAsking) return;
    this.#isAsking = true;
    const askedAt = performance.now();
    // It matches nothing, so the answer is the version alone.
    const query = { labelSelector: "none,!none" };
    // The watches report a link that fails.
    const listing = await listAll(connection, this.nodes, query).catch(() => undefined);
    this.#isAsking = false;
    if (!listing) return;
    for (const each of this.collections) each.answered(askedAt);
    if (Number(listing.version)) this.expect({ version: Number(listing.version), askedAt });
  }
}
