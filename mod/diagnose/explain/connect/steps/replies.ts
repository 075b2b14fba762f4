/** Whether replies come back through this node, which alone can undo the translation. */
import { bridgeFiltering } from "../../../../linux/sysctl.ts";
import { type Plan, tryAll } from "../attempts.ts";
import type { Route } from "../host.ts";
import type { Endpoint, Sender } from "../path.ts";
import { type Attempt, type Check, named, placeName } from "../report.ts";
import { podGotThrough, type Trial } from "../trial.ts";

const step = "replies";
const MOST_ATTEMPTS = 64;

type Finding = Omit<Check, "step" | "endpoints">;
/** Its text goes on from "The replies of ENDPOINT". */
type Way = Pick<Check, "result" | "evidence" | "text"> & { readonly setting?: string };

export async function checkReplies(trial: Trial): Promise<Check[]> {
  const { host, senders } = trial;
  const checks: Check[] = [];
  for (const sender of senders) {
    const exposed = sender.endpoints.filter(({ address, masqueraded }) =>
      masqueraded === false && host.routeTo(address)?.own === false
    );
    // A pod elsewhere is translated by its own node.
    if (!sender.route || sender.isPod && sender.route.gateway) continue;
    const echoes = await tryFromClientSide(trial, sender, exposed);
    const ways = exposed.flatMap((endpoint) => {
      const way = wayBack(trial, sender, endpoint, echoes.get(placeName(endpoint)));
      return way ? [{ endpoint, way }] : [];
    });
    for (const group of Map.groupBy(ways, ({ way }) => JSON.stringify(way)).values()) {
      const endpoints = group.map(({ endpoint }) => endpoint);
      const finding = describe(trial, sender, endpoints, group[0].way);
      checks.push({ step, ...finding, endpoints: endpoints.map(placeName) });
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
 * The node's own address on the client's link stands in for the client's: an endpoint that
 * answers it on the link that the question left by has a route to that subnet through this node.
 */
async function tryFromClientSide(
  { host, trace: { connection }, toEndpoints }: Trial,
  { route, isPod }: Sender,
  endpoints: readonly Endpoint[],
): Promise<Map<string, Attempt>> {
  const { protocol } = connection;
  if (isPod || protocol === "sctp" || !host.has(route?.link, route?.source)) return new Map();
  const answering = new Set(toEndpoints.filter((e) => e.result === "answered").map(placeName));
  const plans = endpoints.flatMap(({ address, port }): Plan[] => {
    const { link } = host.routeTo(address)!;
    if (link === route!.link || !answering.has(placeName({ address, port }))) return [];
    const from = { source: route!.source, device: link?.name };
    return [{ to: "endpoint", address, port, protocol, servicePort: connection.port, ...from }];
  });
  const attempts = await tryAll(host, plans.slice(0, MOST_ATTEMPTS));
  return new Map(attempts.map((each) => [placeName(each), each]));
}

function wayBack(
  trial: Trial,
  sender: Sender,
  endpoint: Endpoint,
  echo?: Attempt,
): Way | undefined {
  if (podGotThrough(trial)) return returning("seen", "as its own connections show");
  const expected = expectedWay(trial, sender, endpoint, echo);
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
    const text = `${expected.text} Conntrack has such connections, sent on and never answered.`;
    return { ...expected, result: "failed", evidence: "seen", text };
  }
  return flows.length && !unanswered && expected.evidence !== "seen"
    ? returning("seen", "as conntrack shows of recent connections")
    : expected;
}

function expectedWay(
  trial: Trial,
  sender: Sender,
  endpoint: Endpoint,
  echo?: Attempt,
): Way | undefined {
  const [toClient, toEndpoint] = [sender.route!, trial.host.routeTo(endpoint.address)!];
  if (sender.isPod && !sender.isGiven) {
    const way = toClient.link === toEndpoint.link && onOneLink(trial, sender, endpoint, toEndpoint);
    return way && way.setting ? { ...way, result: "doubtful" } : undefined;
  }
  // Few outside clients use a cluster IP, and then hardly for a pod on another node.
  const isGuess = !sender.isGiven && !trial.doors.length;
  if (isGuess && endpoint.node !== undefined) return undefined;
  const way = toClient.link === toEndpoint.link
    ? onOneLink(trial, sender, endpoint, toEndpoint)
    : acrossLinks(trial, sender, endpoint, echo);
  return isGuess && way.result === "failed" ? { ...way, result: "doubtful" } : way;
}

function onOneLink(
  trial: Trial,
  sender: Sender,
  endpoint: Endpoint,
  { link, gateway }: Route,
): Way {
  const toClient = sender.route!;
  const isBridged = link?.kind === "bridge" && !gateway && !toClient.gateway &&
    (sender.isPod || endpoint.node === trial.trace.origin.node && endpoint.pod !== undefined);
  if (isBridged) {
    const setting = bridgeFiltering(trial.family);
    if (trial.host.setting(setting) === 1) return returning("inferred", "by way of br_netfilter");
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

function acrossLinks(trial: Trial, sender: Sender, endpoint: Endpoint, echo?: Attempt): Way {
  const { link, source, gateway } = sender.route!;
  const witness = `${source}, this node's address on ${link?.name}`;
  if (echo?.result === "answered") {
    return returning(gateway ? "inferred" : "seen", `as they do for ${witness}`);
  }
  if (echo && echo.result !== "untried") {
    const text =
      `do not come back this way: it answers this node, but not when asked from ${witness}.`;
    return { result: "failed", evidence: "seen", text };
  }
  if (sender.isPod) return returning("inferred", "which is the way to its pods");
  const isLocalPod = endpoint.node === trial.trace.origin.node &&
    !trial.host.routeTo(endpoint.address)?.gateway;
  return isLocalPod ? returning("inferred", "which is its pods' router") : {
    result: "doubtful",
    evidence: "inferred",
    text: "bypass this node, unless it is their router to the client.",
  };
}

function returning(evidence: Check["evidence"], why: string): Way {
  return { result: "passed", evidence, text: `return through this node, ${why}.` };
}

function describe(
  { trace, doors }: Trial,
  sender: Sender,
  endpoints: readonly Endpoint[],
  { result, evidence, text, setting }: Way,
): Finding {
  const opening = `The replies of ${named(endpoints)} to ${sender.name} ${text}`;
  if (result === "passed") return { result, evidence, text: opening };
  const story = `${opening} The connection is not masqueraded, and the client discards a reply ` +
    "from the endpoint's own address.";
  if (setting) {
    const fix = "Load br_netfilter and switch that on, which edgeproxy setup does.";
    return { result, evidence, text: story, fix, commands: ["edgeproxy setup"] };
  }
  const isLocal = doors.some(({ policy, address, type }) =>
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
  return { result, evidence, text: story, fix };
}
