/**
 * The `replies` step: do replies return through this node? Only this node can undo the translation,
 * so a client discards any reply that bypasses it.
 */
import { bridgeFiltering } from "../../../../linux/sysctl.ts";
import { isFiltered } from "../../../../setup/bridge_filtering.ts";
import { type PlannedAttempt, tryAll } from "../attempts.ts";
import type { LinkRoute } from "../host_inspector.ts";
import type { PathEndpoint, Sender } from "../path.ts";
import { type Attempt, type Check, named, placeName } from "../report.ts";
import { podGotThrough, type Trial } from "../trial.ts";

const step = "replies";
const MOST_ATTEMPTS = 64;

/**
 * How replies travel. `text` continues the sentence "The replies of ENDPOINT to CLIENT", and
 * `setting` names the sysctl at fault, if there is one.
 */
type ReturnPath = Pick<Check, "result" | "evidence" | "text"> & { readonly setting?: string };

export async function checkReplies(trial: Trial): Promise<Check[]> {
  const { host, senders } = trial;
  const checks: Check[] = [];
  for (const sender of senders) {
    const unmasqueraded = sender.endpoints.filter(({ address, masqueraded }) =>
      masqueraded === false && host.routeTo(address)?.own === false
    );
    // A pod on another node has its connections translated by that node.
    if (!sender.route || sender.isPod && sender.route.gateway) continue;
    const echoes = await tryFromClientSide(trial, sender, unmasqueraded);
    const paths = unmasqueraded.flatMap((endpoint) => {
      const path = returnPath(trial, sender, endpoint, echoes.get(placeName(endpoint)));
      return path ? [{ endpoint, path }] : [];
    });
    for (const group of Map.groupBy(paths, ({ path }) => JSON.stringify(path)).values()) {
      const endpoints = group.map(({ endpoint }) => endpoint);
      const check = describe(trial, sender, endpoints, group[0].path);
      checks.push({ step, ...check, endpoints: endpoints.map(placeName) });
    }
  }
  const clients = senders.filter(({ isPod, isGiven }) => isGiven || !isPod);
  const isMasqueraded = !checks.length && clients.length &&
    clients.every(({ endpoints }) =>
      endpoints.length && endpoints.every(({ masqueraded }) => masqueraded)
    );
  const text = "The connection is masqueraded, so replies return through this node.";
  return isMasqueraded ? [{ step, result: "passed", evidence: "inferred", text }] : checks;
}

/**
 * Connects to each endpoint from the node's own address on the client's link. If the answer arrives
 * on the interface that the request left by, the endpoint routes the client's subnet through this
 * node.
 */
async function tryFromClientSide(
  { host, trace: { connection }, toEndpoints }: Trial,
  { route, isPod }: Sender,
  endpoints: readonly PathEndpoint[],
): Promise<Map<string, Attempt>> {
  const { protocol } = connection;
  if (isPod || protocol === "sctp" || !host.hasAddress(route?.link, route?.source)) {
    return new Map();
  }
  const answering = new Set(toEndpoints.filter((e) => e.result === "answered").map(placeName));
  const plans = endpoints.flatMap(({ address, port }): PlannedAttempt[] => {
    const { link } = host.routeTo(address)!;
    if (link === route!.link || !answering.has(placeName({ address, port }))) return [];
    const from = { source: route!.source, device: link?.name };
    return [{ to: "endpoint", address, port, protocol, servicePort: connection.port, ...from }];
  });
  const attempts = await tryAll(host, plans.slice(0, MOST_ATTEMPTS));
  return new Map(attempts.map((each) => [placeName(each), each]));
}

function returnPath(
  trial: Trial,
  sender: Sender,
  endpoint: PathEndpoint,
  echo?: Attempt,
): ReturnPath | undefined {
  if (podGotThrough(trial)) return returning("seen", "as its own connections show");
  const expected = expectedReturnPath(trial, sender, endpoint, echo);
  if (!expected || expected.result === "passed") return expected;

  const flows = trial.flows.filter(({ replyAddress, source, seenAs }) =>
    replyAddress === endpoint.address && source === seenAs &&
    (sender.isGiven || trial.host.routeTo(source)?.link === sender.route?.link)
  );
  const ownAttempts = trial.toService
    .filter(({ from, reached }) => from === "pod" && reached === placeName(endpoint));
  const unanswered = flows.filter(({ answered }) => !answered).length +
    ownAttempts.filter(({ replied }) => !replied).length;
  const isAlive = trial.toEndpoints
    .some((each) => each.address === endpoint.address && each.result === "answered");
  if (unanswered && isAlive && trial.trace.connection.protocol === "tcp") {
    const text = `${expected.text} Conntrack has such connections, forwarded and never answered.`;
    return { ...expected, result: "failed", evidence: "seen", text };
  }
  return flows.length && !unanswered && expected.evidence !== "seen"
    ? returning("seen", "as conntrack shows of recent connections")
    : expected;
}

function expectedReturnPath(
  trial: Trial,
  sender: Sender,
  endpoint: PathEndpoint,
  echo?: Attempt,
): ReturnPath | undefined {
  const [toClient, toEndpoint] = [sender.route!, trial.host.routeTo(endpoint.address)!];
  if (sender.isPod && !sender.isGiven) {
    const path = toClient.link === toEndpoint.link &&
      onOneLink(trial, sender, endpoint, toEndpoint);
    return path && path.setting ? { ...path, result: "doubtful" } : undefined;
  }
  // Few outside clients use a cluster IP, and fewer still to reach a pod on another node, so an
  // assumed client is no reason to fail the step.
  const isGuess = !sender.isGiven && !trial.frontends.length;
  if (isGuess && endpoint.node !== undefined) return undefined;
  const path = toClient.link === toEndpoint.link
    ? onOneLink(trial, sender, endpoint, toEndpoint)
    : acrossLinks(trial, sender, endpoint, echo);
  return isGuess && path.result === "failed" ? { ...path, result: "doubtful" } : path;
}

function onOneLink(
  trial: Trial,
  sender: Sender,
  endpoint: PathEndpoint,
  { link, gateway }: LinkRoute,
): ReturnPath {
  const toClient = sender.route!;
  const isBridged = link?.kind === "bridge" && !gateway && !toClient.gateway &&
    (sender.isPod || endpoint.node === trial.trace.origin.node && endpoint.pod !== undefined);
  if (isBridged) {
    const setting = bridgeFiltering(trial.family);
    if (isFiltered(trial.host.files, link, trial.family)) {
      return returning("inferred", "thanks to br_netfilter");
    }
    const text = `cross the bridge ${link.name} untranslated, since ${setting} is not 1.`;
    return { result: "failed", evidence: "inferred", text, setting };
  }
  if (toClient.gateway && toClient.gateway !== gateway) {
    const text = "bypass this node, unless it is their router to the client.";
    return { result: "doubtful", evidence: "inferred", text };
  }
  const text = `bypass this node: both ends are ${gateway ? "reached by" : "on"} ${link?.name}.`;
  return { result: "failed", evidence: "inferred", text };
}

function acrossLinks(
  trial: Trial,
  sender: Sender,
  endpoint: PathEndpoint,
  echo?: Attempt,
): ReturnPath {
  const { link, source, gateway } = sender.route!;
  const testAddress = `${source}, this node's address on ${link?.name}`;
  if (echo?.result === "answered") {
    return returning(gateway ? "inferred" : "seen", `as they do for ${testAddress}`);
  }
  if (echo && echo.result !== "untried") {
    const text =
      `do not return through this node: it answers this node, but not when asked from ${testAddress}.`;
    return { result: "failed", evidence: "seen", text };
  }
  if (sender.isPod) return returning("inferred", "which routes to its pods");
  const isLocalPod = endpoint.node === trial.trace.origin.node &&
    !trial.host.routeTo(endpoint.address)?.gateway;
  return isLocalPod ? returning("inferred", "which is its pods' router") : {
    result: "doubtful",
    evidence: "inferred",
    text: "bypass this node, unless it is their router to the client.",
  };
}

function returning(evidence: Check["evidence"], why: string): ReturnPath {
  return { result: "passed", evidence, text: `return through this node, ${why}.` };
}

function describe(
  { trace, frontends }: Trial,
  sender: Sender,
  endpoints: readonly PathEndpoint[],
  { result, evidence, text, setting }: ReturnPath,
): Omit<Check, "step"> {
  const opening = `The replies of ${named(endpoints)} to ${sender.name} ${text}`;
  if (result === "passed") return { result, evidence, text: opening };
  const whole = `${opening} The connection is not masqueraded, and the client discards a reply ` +
    "from the endpoint's own address.";
  if (setting) {
    const fix = "Load br_netfilter and set that to 1, as edgeproxy setup does.";
    return { result, evidence, text: whole, fix, commands: ["edgeproxy setup"] };
  }
  const isLocal = frontends.some(({ policy, address, type }) =>
    policy === "Local" &&
    (!sender.isGiven || address === trace.connection.address ||
      type === "nodePort" && trace.client !== undefined)
  );
  const masquerade = isLocal
    ? `Set the externalTrafficPolicy of ${trace.service} to Cluster`
    : trace.client === "pod"
    ? "Set masqueradeAll"
    : "Set clusterCIDR or masqueradeAll";
  const fix = `${masquerade}, so that the client is masqueraded. Or route the endpoint's ` +
    "replies to it through this node.";
  return { result, evidence, text: whole, fix };
}
