/**
 * The `endpoint` step: reports how each endpoint answered a direct connection from the node, and
 * looks for the right port if one refused.
 */
import { counted, listed } from "../../../../../rules/diagnose/mod.ts";
import { distinct, FAMILY_NAMES, isLoopback } from "../../../../../rules/model/mod.ts";
import { listListeners } from "../../../../linux/sockets/listeners.ts";
import type { Place } from "../../../../linux/sockets/probe.ts";
import { type PlannedAttempt, TIMEOUT_MS, tryAll } from "../attempts.ts";
import { isFromNode } from "../path.ts";
import { type Attempt, type Check, named, placeName } from "../report.ts";
import { podGotThrough, type Trial } from "../trial.ts";

const step = "endpoint";
const MOST_GUESSES = 8;

type Cause = readonly [text: string, fix: string];

/** Leaves out the endpoints whose failure one of the `earlier` checks already explains. */
export async function checkEndpoints(trial: Trial, earlier: readonly Check[]): Promise<Check[]> {
  const explained = new Set(
    earlier.filter(({ result, step, evidence }) =>
      result !== "passed" && (step !== "firewall" || evidence === "seen")
    ).flatMap(({ endpoints = [] }) => endpoints),
  );
  const attempts = trial.toEndpoints
    .filter((each) => each.result === "answered" || !explained.has(placeName(each)));
  const checks: Check[] = [];
  for (const [result, group] of Map.groupBy(attempts, ({ result }) => result)) {
    const check = result === "refused"
      ? await describeRefusal(trial, group)
      : describe(trial, group);
    checks.push({ step, ...check, endpoints: group.map(placeName) });
  }
  const rest = trial.trace.endpoints.filter(({ inUse }) => inUse).length - trial.endpoints.length;
  const text = `${counted(rest, "more endpoint")} ${rest > 1 ? "are" : "is"} not tried.`;
  return rest ? [...checks, { step, result: "untried", text }] : checks;
}

function describe(trial: Trial, group: readonly Attempt[]): Omit<Check, "step"> {
  const [{ result, error }, who] = [group[0], named(group)];
  if (result === "answered") {
    return { result: "passed", evidence: "seen", text: `${who} answered this node.` };
  }
  if (result === "untried") return { result, text: `${who}: ${error}.` };
  if (result === "silent" && trial.trace.connection.protocol === "udp") {
    const text = `${who} neither answered nor refused a datagram, which for UDP proves nothing.`;
    return { result: "untried", text };
  }
  const routers = distinct(
    group.flatMap(({ address }) => trial.host.routeTo(address)?.gateway ?? []),
  );
  const via = routers.length ? `, via ${listed(routers, 3)}` : "";
  const text = result === "silent"
    ? `${who} gave this node no answer in ${TIMEOUT_MS / 1000} s${via}.`
    : `An ICMP error or a rule reports ${who} as ${result}${via}.`;
  // A network policy may admit the client and not the node.
  const served = new Set(
    trial.toService.filter((each) => each.from === "pod" && each.result === "answered")
      .map(({ reached }) => reached),
  );
  const isClientServed = !isFromNode(trial) && podGotThrough(trial) &&
    group.every((each) => served.has(placeName(each)));
  if (isClientServed) {
    return { result: "passed", evidence: "seen", text: `${text} The client is answered, though.` };
  }
  return {
    result: podGotThrough(trial) ? "doubtful" : "failed",
    evidence: "seen",
    text,
    fix: "Check that it runs, and look for a network policy or a firewall: at the endpoint, " +
      "on the path, or in this node's output chains." +
      (routers.length ? " If it is on another node, run this command there." : ""),
  };
}

async function describeRefusal(
  trial: Trial,
  refusers: readonly Attempt[],
): Promise<Omit<Check, "step">> {
  const ports = listed(distinct(refusers.map(({ port }) => String(port))));
  const [cause, fix] = fromSockets(trial, refusers) ?? await fromGuesses(trial, refusers[0]);
  const text = `${named(refusers)} refused the connection to port ${ports}. ${cause}`.trim();
  return { result: "failed", evidence: "seen", text, fix };
}

/** For an endpoint on this node, its listening sockets show which port is open. */
function fromSockets(trial: Trial, refusers: readonly Attempt[]): Cause | undefined {
  const { host, family, trace: { connection } } = trial;
  const read = (): Place[] => listListeners(connection.protocol === "udp" ? "udp" : "tcp");
  for (const { address, port } of refusers) {
    const namespace = host.namespaceOf(address);
    if (namespace === undefined && !host.isOwn(address)) continue;
    const all = namespace === undefined ? read() : host.namespaces.within(namespace, read);
    const isOpen = (each: Place): boolean =>
      [address, "::", ...family === "ip" ? ["0.0.0.0"] : []].includes(each.address);
    const onPort = all.filter((each) => each.port === port);
    if (onPort.some(isOpen)) {
      return [
        `Something listens on that port of ${address}, so a firewall rejects it` +
        (family === "ip" && onPort.every((e) => e.address === "::")
          ? ", or it takes only IPv6."
          : "."),
        "Look at the endpoint's own firewall, and at network policies.",
      ];
    }
    // On the host network, a listener on another of the node's addresses may well be another
    // program.
    if (onPort.length && (namespace !== undefined || onPort.every((e) => isLoopback(e.address)))) {
      return [
        `That port is open only on ${listed(distinct(onPort.map((each) => each.address)))}.`,
        `Have the program listen on ${address}, or on every ${FAMILY_NAMES[family]} address.`,
      ];
    }
    const open = distinct(all.filter(isOpen).map((each) => each.port)).sort((a, b) => a - b);
    return open.length
      ? [
        `${address} listens on ${listed(open.map(String), 12)}.`,
        setTargetPort(trial, namespace === undefined ? [] : open),
      ]
      : [`Nothing listens at ${address}, on any port.`, "Find out why its program does not run."];
  }
}

/** Tries only the ports that the Service itself names, so that this is never a port scan. */
async function fromGuesses(trial: Trial, { address, port }: Attempt): Promise<Cause> {
  const protocol = trial.trace.connection.protocol === "udp" ? "udp" : "tcp";
  const frontends = trial.service?.frontends.filter((each) => each.protocol === protocol) ?? [];
  const guesses = distinct(frontends.flatMap(({ type, port, endpoints }) => [
    ...type === "nodePort" ? [] : [port],
    ...endpoints.filter((each) => each.address === address).map((each) => each.port),
  ])).filter((each) => each !== port).slice(0, MOST_GUESSES);
  const plans = guesses.map((port): PlannedAttempt => (
    { to: "endpoint", address, port, protocol, servicePort: port }
  ));
  const open = (await tryAll(trial.host, plans)).filter(({ result }) => result === "answered")
    .map((each) => each.port);
  const cause = open.length ? `${address} answers on ${listed(open.map(String))}.` : "";
  return [cause, setTargetPort(trial, open)];
}

function setTargetPort({ trace, toEndpoints }: Trial, open: readonly number[]): string {
  const ports = open.length && open.length < 4 ? open.join(" or ") : "the port that it listens on";
  const set = `the targetPort of ${trace.service}, or its EndpointSlice's port, to ${ports}`;
  return toEndpoints.some(({ result }) => result === "answered")
    ? `Other endpoints answer, so check this one's program. Otherwise set ${set}.`
    : `Set ${set}.`;
}
