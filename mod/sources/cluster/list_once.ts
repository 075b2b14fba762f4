/** Lists everything that the agent would watch, for commands that run once and exit. */
import type { ClusterObject, Node } from "../../../rules/model/mod.ts";
import type { ClusterSettings } from "../../config/settings.ts";
import type { Connection } from "../../kube/connection.ts";
import type { Credentials } from "../../kube/credentials/credentials.ts";
import { Dialer } from "../../kube/dialer.ts";
import { ConnectionError, SilenceError } from "../../kube/failure.ts";
import type { Timing } from "../../kube/timing.ts";
import { listAll } from "../../kube/watch/list.ts";
import { isAbsent, type Resource } from "../../kube/watch/resource.ts";
import { describeError, log } from "../../log/mod.ts";
import { labelsToFollow } from "./peer_nodes.ts";
import { peersWith, resourcesOf } from "./resources.ts";

/** How many attempts are made on a server that does not answer. */
const ROUNDS = 3;

export async function listOnce(
  credentials: Credentials,
  settings: ClusterSettings,
  nodeName: string,
  timing: Timing,
): Promise<ClusterObject[]> {
  const dialer = new Dialer(timing);
  const { signal } = new AbortController();
  const queue = credentials.access.servers.map((server) => ({ server, round: 1 }));
  let failure: unknown;
  try {
    for (const { server, round } of queue) {
      let connection: Connection | undefined;
      try {
        connection = await dialer.connect(server, credentials, signal);
        return await listOn(connection, settings, nodeName);
      } catch (error) {
        failure = error;
        const mayBeSlow = !connection && error instanceof SilenceError;
        if (mayBeSlow && round < ROUNDS) queue.push({ server, round: round + 1 });
      } finally {
        connection?.close();
      }
    }
  } finally {
    dialer.close();
  }
  throw failure;
}

async function listOn(
  connection: Connection,
  settings: ClusterSettings,
  nodeName: string,
): Promise<ClusterObject[]> {
  const listEach = async (resources: readonly Resource[]): Promise<ClusterObject[]> =>
    (await Promise.all(resources.map((each) => listOrSkip(connection, each)))).flat();
  const objects = await listEach(resourcesOf(nodeName, settings));
  const own = objects.find((each): each is Node => each.kind === "Node");
  const keys = objects.flatMap((each) => each.kind === "Service" && each.topologyKeys || []);
  const labels = labelsToFollow(own, settings.siteLabel, keys);
  return objects.concat(await listEach(labels.map((each) => peersWith(each, nodeName))));
}

async function listOrSkip(
  connection: Connection,
  resource: Resource,
): Promise<ClusterObject[]> {
  try {
    return (await listAll(connection, resource, {})).objects;
  } catch (error) {
    if (resource.essential || error instanceof ConnectionError) throw error;
    if (!isAbsent(resource, error)) {
      log.warn(`Continuing without ${resource.name}. ${describeError(error)}`);
    }
    return [];
  }
}
