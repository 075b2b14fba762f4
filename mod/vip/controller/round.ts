/** One pass from what the Services ask for to their statuses. Any number may run at once. */
import type { V1Service } from "@kubernetes/client-node";
import {
  type Allocations,
  type Applicant,
  applicantOf,
  formatAllocations,
  parseAllocations,
  type Plan,
  planAddresses,
  type Policy,
} from "../../../rules/vip/pools/mod.ts";
import { LinkError } from "../../kube/failure.ts";
import { log } from "../../log/mod.ts";
import type { Api } from "./api.ts";

export interface RoundResult {
  readonly denials: Plan["denials"];
  /** Why a status could not be written. The others have been. */
  readonly failure?: unknown;
}

export async function runRound(
  api: Api,
  cached: () => readonly V1Service[],
  policy: Policy,
): Promise<RoundResult> {
  while (true) {
    const configMap = await api.readLedger();
    const plan = await planSafely(api, cached(), parseAllocations(configMap.data), policy);
    const isEntered = !plan.changesLedger ||
      await api.writeLedger({ ...configMap, data: formatAllocations(plan.ledger) });
    if (isEntered) return { denials: plan.denials, failure: await writeStatuses(api, plan) };
  }
}

/** The cache may be behind what another controller has entered in the ledger. */
async function planSafely(
  api: Api,
  cached: readonly V1Service[],
  ledger: Allocations,
  policy: Policy,
): Promise<Plan> {
  const services = new Map<string, Applicant>(cached.map(applicantOf).map((e) => [e.key, e]));
  const fresh = new Set<string>();
  while (true) {
    const plan = planAddresses(services.values(), ledger, policy);
    const doubtful = plan.dependsOn.difference(fresh);
    if (!doubtful.size) return plan;
    for (const key of doubtful) {
      const service = await api.readService(key);
      if (service) services.set(key, applicantOf(service));
      else services.delete(key);
      fresh.add(key);
    }
  }
}

/** A Service that has changed meanwhile starts another round by that change. */
async function writeStatuses(api: Api, { grants }: Plan): Promise<unknown> {
  let failure: unknown;
  for (const [service, addresses] of grants) {
    try {
      if (!await api.writeStatus(service, addresses)) continue;
      log.info("Set a Service's addresses", { service: service.key, addresses });
    } catch (error) {
      if (error instanceof LinkError) throw error;
      failure ??= error;
    }
  }
  return failure;
}
