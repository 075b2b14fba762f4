/** Which of the node's firewalls drops the client's packets, the replies, or NDP's. */
import { listed } from "../../../../../rules/diagnose/mod.ts";
import { describeError } from "../../../../log/mod.ts";
import { acceptCommand, describeChain, type Drop, findDrops } from "../../../firewall/drops.ts";
import { hasFailed } from "../attempts.ts";
import { type Endpoint, isFromNode, type Sender } from "../path.ts";
import { type Check, named, placeName } from "../report.ts";
import { podGotThrough, type Trial, wasLost } from "../trial.ts";

const step = "firewall";
/** Each reads the chains anew. */
const MOST_READINGS = 16;
const LONGEST_READING_MS = 3000;
const KEEP = "and save it with the firewall's other rules.";

interface Hit {
  readonly drop: Drop;
  readonly sender: Sender;
  readonly endpoint: Endpoint;
}

export async function checkFirewall(trial: Trial): Promise<Check[]> {
  const { host, endpoints, senders } = trial;
  if (!endpoints.length) return [];
  if (!host.hasNetAdmin) {
    return [{ step, result: "untried", text: "Reading the node's firewalls takes NET_ADMIN." }];
  }
  try {
    const checks = [
      ...await checkNdp(trial),
      ...await checkNewConnections(trial),
      ...await checkReplies(trial),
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
    .flatMap((group) => judge(trial, group));
}

/** Its connection to an endpoint on its own network comes in again, on loopback. */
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

/** One for each interface and port first, since rules mostly go by those. */
function spread({ host }: Trial, endpoints: readonly Endpoint[]): Endpoint[] {
  const groups = Map.groupBy(
    endpoints.filter(({ address }) => host.routeTo(address)),
    ({ address, port }) => `${host.routeTo(address)!.index} ${port}`,
  );
  return [...groups.values()].flatMap((group) =>
    group.map((endpoint, rank) => ({ endpoint, rank }))
  )
    .sort((a, b) => a.rank - b.rank).slice(0, MOST_READINGS).map(({ endpoint }) => endpoint);
}

/** All of `hits` are in one chain. */
function judge(trial: Trial, hits: readonly Hit[]): Check[] {
  const { toEndpoints, toService, trace: { connection: { protocol } } } = trial;
  const by = Object.groupBy(hits, ({ drop }) => drop.certainty);
  const surest = by.certain ?? by.likely ?? by.possible!;
  const [{ drop, endpoint }] = surest;
  // Conntrack keeps no entry for a first packet that a filter stopped, unless the node sent it.
  const wasStopped = ({ sender }: Hit): boolean =>
    sender.route?.own
      ? toEndpoints.some((each) => wasLost(trial, each))
      : toService.some((each) => each.from === "pod" && wasLost(trial, each) && !each.reached);
  const isSeen = surest.some(wasStopped);
  if (drop.certainty === "possible" && !isSeen) return [];

  const senders = listed([...new Set(surest.map(({ sender }) => sender.name))]);
  const endpoints = [...new Map(surest.map((e) => [placeName(e.endpoint), e.endpoint])).values()];
  const sentences = [
    `${chainName(drop)} ${drop.certainty === "certain" ? "drops" : "may drop"} connections from ` +
    `${senders} to ${named(endpoints)}, by ${drop.byPolicy ? "its policy" : "a rule"}.`,
    drop.hook === "forward"
      ? "This node's own connections do not pass that chain."
      : "An endpoint on the node's own network is behind that chain.",
    drop.certainty === "likely" && !isSeen &&
    "A rule there that cannot be evaluated may accept them: give --from, or try from the client itself.",
  ];
  return [{
    step,
    result: drop.certainty === "certain" || isSeen ? "failed" : "doubtful",
    evidence: isSeen ? "seen" : "inferred",
    text: sentences.filter(Boolean).join(" "),
    endpoints: endpoints.map(placeName),
    fix: `Add a rule that accepts them, ${KEEP}` +
      (drop.byPolicy ? "" : " This one goes first, ahead of any network policy in that chain."),
    commands: [
      acceptCommand(drop, drop.hook === "input" ? { protocol, port: endpoint.port } : undefined),
    ],
  }];
}

/** Conntrack meets a reply before the input chains do. */
async function checkReplies(trial: Trial): Promise<Check[]> {
  const lost = trial.toEndpoints.filter(({ result, replied }) => result === "silent" && replied);
  if (!lost.length) return [];
  const [drop] = await inputDrops(trial, lost[0].address);
  const isClient = isFromNode(trial);
  return [{
    step,
    result: isClient ? "failed" : "doubtful",
    evidence: "seen",
    text: `The replies of ${named(lost)} reach this node, and not the program that asked. ` +
      (drop
        ? `${chainName(drop)} drops them.`
        : "A firewall's input chain or rp_filter drops them.") +
      (isClient ? "" : " The client's replies are forwarded, and do not pass there."),
    endpoints: lost.map(placeName),
    fix: drop ? `Add a rule that accepts replies, ${KEEP}` : "See edgeproxy doctor.",
    commands: drop && [
      insertion(drop, "ct state established,related", "-m conntrack --ctstate ESTABLISHED,RELATED"),
    ],
  }];
}

/** Unlike ARP, NDP is IP, and an input chain that drops it cuts the node off from everyone. */
async function checkNdp(trial: Trial): Promise<Check[]> {
  const hops = trial.hops.filter(({ state }) => state.endsWith("unheard"));
  if (trial.family !== "ip6" || !hops.length) return [];
  const [drop] = await inputDrops(trial, hops[0].behind[0]);
  const isSeen = hops.some(({ state }) => state === "unheard");
  if (!drop) return [];
  const who = listed(hops.map(({ address }) => address), 3);
  return [{
    step,
    result: isSeen ? "failed" : "doubtful",
    evidence: isSeen ? "seen" : "inferred",
    text: isSeen
      ? `NDP is answered by ${who}, but ${describeChain(drop)} keeps the answers from the kernel.`
      : `${chainName(drop)} may keep the NDP answers of ${who} from the kernel.`,
    fix: `Add a rule that accepts ICMPv6, ${KEEP}`,
    commands: [insertion(drop, "meta l4proto ipv6-icmp", "-p ipv6-icmp")],
  }];
}

function inputDrops({ host, family }: Trial, source: string): Promise<Drop[]> {
  const { link, source: destination } = host.routeTo(source) ?? {};
  const packet = { family, translated: false, source, destination, inInterface: link?.name };
  return findDrops("input", packet, host.files);
}

function chainName(drop: Drop): string {
  return describeChain(drop).replace(/^the/, "The");
}

function insertion({ program, family, table, chain }: Drop, nft: string, iptables: string): string {
  return program === "nft"
    ? `nft insert rule ${family} ${table} ${chain} ${nft} accept`
    : `${program} -t ${table} -I ${chain} ${iptables} -j ACCEPT`;
}
