/** A ruleset for this host with no agent running. It needs no privileges and changes nothing. */
import type { ClusterObject, Host } from "../../rules/model/mod.ts";
import { ClusterState, FAMILIES, nodeContext } from "../../rules/model/mod.ts";
import { Ruleset } from "../../rules/nft/mod.ts";
import { holdLocalPods } from "../../rules/select/mod.ts";
import type { Settings } from "../config/settings.ts";
import { readHost } from "../kernel/host_addresses.ts";
import { KernelFiles } from "../kernel/sysctl.ts";
import { hostFamilies } from "../setup/families.ts";
import { openSource } from "../sources/open.ts";
import { SightingsFile } from "../state/sightings_file.ts";

export async function rulesetFromSource(settings: Settings): Promise<Ruleset> {
  const source = await openSource(settings);
  return rulesetOf(await source.list(), settings);
}

export function rulesetOf(
  objects: Iterable<ClusterObject>,
  settings: Settings,
  holdsLocalPods = false,
): Ruleset {
  const state = new ClusterState(objects);
  const host = thisHost(state, settings);
  const hasNoNode = settings.manifests && !state.nodes.has(settings.rules.nodeName);
  const sightings = hasNoNode ? [] : new SightingsFile(settings.savedState.directory).read();
  const context = nodeContext(settings.rules, state, host, { sightings });
  return new Ruleset(
    state,
    context,
    holdsLocalPods ? holdLocalPods(state, context, host) : undefined,
  );
}

function thisHost(state: ClusterState, { rules }: Settings): Host {
  if (Deno.build.os === "linux") return readHost(hostFamilies(new KernelFiles()));
  const addresses = state.nodes.get(rules.nodeName)?.addresses ?? [];
  return { families: FAMILIES, addresses, defaultAddresses: [] };
}
