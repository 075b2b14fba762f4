/** Tells a pod that the cluster wrote off unheard from one that is sick. In a slice they look alike. */
import {
  type AppliedChange,
  type ClusterState,
  type Delivery,
  type Endpoint,
  type EndpointSlice,
  familyOf,
  labelValue,
  type Node,
  type NodeContext,
  ownLabels,
} from "../model/mod.ts";

/** An endpoint that was serving, and is not. */
export interface WriteOff {
  readonly service: string;
  readonly endpoint: Endpoint;
  readonly version?: number;
}

/** Write-offs that may yet turn out to follow a Node's silence, whose news comes by another watch. */
const MOST_KEPT = 256;

/** The same while the cluster lists the pod at one address after another. */
export function holdId(
  service: string,
  { address, uid }: Pick<Endpoint, "address" | "uid">,
): string {
  return `${service} ${familyOf(address)} ${uid ?? address}`;
}

/** The Nodes whose silence explains a write-off: this one, and the pod's if it is on the site. */
export function witnessesOf(
  podNode: string | undefined,
  state: ClusterState,
  context: NodeContext,
): string[] {
  const { nodeName, siteLabel } = context.settings;
  const node = state.nodes.get(podNode ?? "");
  const site = siteLabel && labelValue(ownLabels(state, context), siteLabel);
  const isOnSite = node && (!siteLabel || labelValue(node.labels, siteLabel) === site);
  return isOnSite ? [nodeName, node.key] : [nodeName];
}

export class WriteOffs {
  /** The versions between which each Node was last `Unknown`. */
  readonly #silences = new Map<string, { from?: number; until?: number }>();
  readonly #obeyed = new Map<string, WriteOff>();

  /** Those in `news`, or just before it, that were made out of the node's hearing. */
  unheardIn(
    { changes, wasMissed, isRestart }: Delivery,
    state: ClusterState,
    context: NodeContext,
  ): WriteOff[] {
    const turned = changes.filter((each) => each.kind === "Node" && this.#noteNode(each));
    const fresh = writeOffsIn(changes);
    if (!fresh.length && !turned.length) return fresh;

    const witnesses = ({ endpoint }: WriteOff): string[] =>
      witnessesOf(endpoint.node, state, context);
    const fallsInSilence = (writeOff: WriteOff): boolean =>
      witnesses(writeOff).some((name) => {
        const { from = Infinity, until = Infinity } = this.#silences.get(name) ?? {};
        return writeOff.version! > from && writeOff.version! < until;
      });
    const meetsSilence = (writeOff: WriteOff): boolean =>
      witnesses(writeOff).some((name) =>
        state.nodes.get(name)?.unheard || turned.some(({ key }) => key === name)
      );

    // The controllers write off no pod of a Node that has been Ready all along.
    const unsteady = new Set(changes.filter(changesReadiness).map(({ key }) => key));
    const isReady = state.nodes.get(context.settings.nodeName)?.readySince !== undefined;
    const mayBeOutage = (writeOff: WriteOff): boolean =>
      wasMissed &&
      (!isRestart || !isReady || witnesses(writeOff).some((name) => unsteady.has(name)));

    const unheard = turned.length ? [...this.#obeyed.values()].filter(fallsInSilence) : [];
    for (const { service, endpoint } of unheard) this.#obeyed.delete(holdId(service, endpoint));
    for (const writeOff of fresh) {
      const id = holdId(writeOff.service, writeOff.endpoint);
      this.#obeyed.delete(id);
      if (mayBeOutage(writeOff) || meetsSilence(writeOff) || fallsInSilence(writeOff)) {
        unheard.push(writeOff);
      } else this.#obeyed.set(id, writeOff);
      if (this.#obeyed.size > MOST_KEPT) this.#obeyed.delete(this.#obeyed.keys().next().value!);
    }
    return unheard;
  }

  /** Returns whether it has become `Unknown`, or has ceased to be. */
  #noteNode({ key, before, object, version }: AppliedChange): boolean {
    const [was, is] = [before, object].map((node) => (node as Node | undefined)?.unheard);
    if (!object) this.#silences.delete(key);
    else if (is && !was) this.#silences.set(key, { from: version });
    else if (was && !is) {
      this.#silences.set(key, { from: this.#silences.get(key)?.from ?? 0, until: version ?? 0 });
    }
    return was !== is;
  }
}

function changesReadiness({ kind, before, object }: AppliedChange): boolean {
  const [was, is] = [before, object].map((node) => (node as Node | undefined)?.readySince);
  return kind === "Node" && was !== is;
}

/** An endpoint may change slices as it is written off, so all of the delivery's count together. */
function writeOffsIn(changes: readonly AppliedChange[]): WriteOff[] {
  const unready: WriteOff[] = [];
  for (const { object, version } of changes) {
    if (object?.kind !== "EndpointSlice") continue;
    for (const endpoint of object.endpoints) {
      if (endpoint.state === "unready") {
        unready.push({ service: object.service, endpoint, version });
      }
    }
  }
  if (!unready.length) return unready;
  const services = new Set(unready.map(({ service }) => service));
  const wasServing = new Set(
    changes.map(({ before }) => before)
      .filter((each): each is EndpointSlice =>
        each?.kind === "EndpointSlice" && services.has(each.service)
      )
      .flatMap(({ service, endpoints }) =>
        endpoints.filter(({ state }) => state !== "unready").map((each) => holdId(service, each))
      ),
  );
  // State that 0.1.0 saved has no UIDs.
  return unready.filter(({ service, endpoint }) =>
    [endpoint, { address: endpoint.address }].some((each) => wasServing.has(holdId(service, each)))
  );
}
