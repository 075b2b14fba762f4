/**
 * The `firewall` step: finds a chain on this node that drops the client's packets, the replies, or
 * NDP.
 */
import { listed } from "../../../../../rules/diagnose/mod.ts";
import { describeError } from "../../../../log/mod.ts";
import {
  chainAsSubject,
  describeChain,
  type Drop,
  dropFix,
  findDrops,
  type Traffic,
} from "../../../firewall/drops.ts";
import { hasFailed } from "../attempts.ts";
import { isFromNode, type PathEndpoint, type Sender } from "../path.ts";
import { type Check, named, placeName } from "../report.ts";
import { podGotThrough, type Trial, wasLost } from "../trial.ts";

const step = "firewall";
/** Each endpoint costs a new read of the chains, so their number and the time are limited. */
const MOST_READINGS = 16;
const LONGEST_READING_MS = 3000;

interface Hit {
  readonly drop: Drop;
  readonly sender: Sender;
  readonly endpoint: PathEndpoint;
}

export async function checkFirewall(trial: Trial): Promise<Check[]> {
  const { host, endpoints, senders } = trial;
  if (!endpoints.length) return [];
  if (!host.hasNetAdmin) {
    return [{ step, result: "untried", text: "Reading the node's firewalls needs NET_ADMIN." }];
  }
  try {
    const checks = [
      ...await checkNdp(trial),
      ...await checkNewConnections(trial),
      ...await checkLostReplies(trial),
    ];
    if (checks.length || !senders.length) return checks;
    const who = listed(senders.map(({ name }) => name));
    const evidence = podGotThrough(trial) ? "seen" : "inferred";
    return [{ step, result: "passed", evidence, text: `No chain on this node drops ${who}.` }];
  } catch (error) {
    return [{ step, result: "untried", text: `Cannot read a firewall: ${describeError(error)}` }];
  }
}

async function checkNewConnections(trial: Trial): Promise<Check[]> {
  const { host, family, trace: { connection: { protocol } } } = trial;
  if (podGotThrough(trial)) return [];
  const hits: Hit[] = [];
  for (const sender of [...trial.senders, ...nodeAsSender(trial)]) {
    const deadline = performance.now() + LONGEST_READING_MS;
    for (const endpoint of spread(trial, sender.endpoints)) {
      const { own, link } = host.routeTo(endpoint.address)!;
      const drops = await findDrops(own ? "input" : "forward", {
        family,
        protocol,
        source: sender.address,
        destination: endpoint.address,
        port: endpoint.port,
        inInterface: sender.route?.link?.name,
        outInterface: own ? undefined : link?.name,
      }, host.files);
      hits.push(...drops.map((drop) => ({ drop, sender, endpoint })));
      if (performance.now() > deadline) break;
    }
  }
  return [...Map.groupBy(hits, ({ drop }) => describeChain(drop)).values()]
    .flatMap((group) => checkChain(trial, group));
}

/**
 * The node's own connection to a host-network endpoint arrives on loopback, and so passes the input
 * chains.
 */
function nodeAsSender(trial: Trial): Sender[] {
  const { host, toEndpoints, trace } = trial;
  const endpoints = trial.endpoints.filter(({ address }, i) =>
    host.isOwn(address) && toEndpoints[i] && hasFailed(toEndpoints[i], trace.connection.protocol)
  );
  if (!isFromNode(trial) || !endpoints.length) return [];
  const route = { own: true, link: host.links.find(({ loopback }) => loopback) };
  const { address } = endpoints[0];
  return [{ name: "this node", isPod: false, isGiven: true, address, route, endpoints }];
}

/**
 * Picks one endpoint for each interface and port before any second one, since most rules match on
 * those.
 */
function spread({ host }: Trial, endpoints: readonly PathEndpoint[]): PathEndpoint[] {
  const groups = Map.groupBy(
    endpoints.filter(({ address }) => host.routeTo(address)),
    ({ address, port }) => `${host.routeTo(address)!.index} ${port}`,
  );
  return [...groups.values()].flatMap((group) =>
    group.map((endpoint, rank) => ({ endpoint, rank }))
  )
    .sort((a, b) => a.rank - b.rank).slice(0, MOST_READINGS).map(({ endpoint }) => endpoint);
}

/** All of `hits` must be in one chain. */
function checkChain(trial: Trial, hits: readonly Hit[]): Check[] {
  const { toEndpoints, toService, trace: { connection: { protocol } } } = trial;
  const by = Object.groupBy(hits, ({ drop }) => drop.certainty);
  const surest = by.certain ?? by.likely ?? by.possible!;
  const [{ drop, endpoint }] = surest;
  // Conntrack keeps no entry for a first packet that a filter dropped, unless the node itself sent
  // it.
  const wasStopped = ({ sender }: Hit): boolean =>
    sender.route?.own
      ? toEndpoints.some((each) => wasLost(trial, each))
      : toService.some((each) => each.from === "pod" && wasLost(trial, each) && !each.reached);
  const isSeen = surest.some(wasStopped);
  if (drop.certainty === "possible" && !isSeen) return [];

  const senders = listed([...new Set(surest.map(({ sender }) => sender.name))]);
  const endpoints = [...new Map(surest.map((e) => [placeName(e.endpoint), e.endpoint])).values()];
  const verb = drop.certainty === "certain" ? "drops" : "may drop";
  const sentences = [
    `${chainAsSubject(drop)} ${verb} connections from ` +
    `${senders} to ${named(endpoints)}, by ${drop.byPolicy ? "its policy" : "a rule"}.`,
    drop.hook === "forward"
      ? "This node's own connections do not pass that chain."
      : "Connections to a host-network endpoint pass that chain.",
    drop.certainty === "likely" && !isSeen &&
    "A rule there that cannot be evaluated may accept them: give --from, or try from the client itself.",
  ];
  return [{
    step,
    result: drop.certainty === "certain" || isSeen ? "failed" : "doubtful",
    evidence: isSeen ? "seen" : "inferred",
    text: sentences.filter(Boolean).join(" "),
    endpoints: endpoints.map(placeName),
    ...acceptFix(drop, drop.hook === "input" ? { protocol, port: endpoint.port } : "translated"),
  }];
}

/** Conntrack sees a reply before the input chains do, so it shows replies that they then drop. */
async function checkLostReplies(trial: Trial): Promise<Check[]> {
  const lost = trial.toEndpoints.filter(({ result, replied }) => result === "silent" && replied);
  if (!lost.length) return [];
  const [drop] = await inputDrops(trial, lost[0].address);
  const isClient = isFromNode(trial);
  return [{
    step,
    result: isClient ? "failed" : "doubtful",
    evidence: "seen",
    text: `The replies of ${named(lost)} reach this node, but not the program that asked. ` +
      (drop
        ? `${chainAsSubject(drop)} drops them.`
        : "A firewall's input chain or rp_filter drops them.") +
      (isClient ? "" : " The client's replies are forwarded, and do not pass there."),
    endpoints: lost.map(placeName),
    ...drop ? acceptFix(drop, "replies") : { fix: "See edgeproxy doctor." },
  }];
}

/**
 * Unlike ARP, NDP travels in IP packets, so an input chain that drops it cuts the node off from all
 * of its neighbours.
 */
async function checkNdp(trial: Trial): Promise<Check[]> {
  const hops = trial.hops.filter(({ state }) => state.endsWith("filtered"));
  if (trial.family !== "ip6" || !hops.length) return [];
  const [drop] = await inputDrops(trial, hops[0].behind[0]);
  const isSeen = hops.some(({ state }) => state === "filtered");
  if (!drop) return [];
  const who = listed(hops.map(({ address }) => address), 3);
  return [{
    step,
    result: isSeen ? "failed" : "doubtful",
    evidence: isSeen ? "seen" : "inferred",
    text: isSeen
      ? `NDP is answered by ${who}, but ${describeChain(drop)} keeps the answers from the kernel.`
      : `${chainAsSubject(drop)} may keep the NDP answers of ${who} from the kernel.`,
    ...acceptFix(drop, "ICMPv6"),
  }];
}

function inputDrops({ host, family }: Trial, source: string): Promise<Drop[]> {
  const { link, source: destination } = host.routeTo(source) ?? {};
  const packet = { family, translated: false, source, destination, inInterface: link?.name };
  return findDrops("input", packet, host.files);
}

function acceptFix(drop: Drop, traffic: Traffic): Pick<Check, "fix" | "commands"> {
  const { fix, commands } = dropFix(drop, traffic);
  return { fix: `${fix}.`, commands };
}
