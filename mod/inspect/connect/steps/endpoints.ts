/** What each endpoint answered the node. */
import { counted, listed } from "../../../../rules/inspect/mod.ts";
import { distinct } from "../../../../rules/model/mod.ts";
import { PATIENCE_MS } from "../attempts.ts";
import { isFromNode } from "../path.ts";
import { type Attempt, type Check, named, placeName } from "../report.ts";
import { podGotThrough, type Trial } from "../trial.ts";
import { describeRefusal } from "./refusal.ts";

const step = "endpoint";

/** `earlier` has the causes that are already known, which are not told twice. */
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
    const finding = result === "refused"
      ? await describeRefusal(trial, group)
      : describe(trial, group);
    checks.push({ step, ...finding, endpoints: group.map(placeName) });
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
  const way = routers.length ? `, by way of ${listed(routers, 3)}` : "";
  const text = result === "silent"
    ? `${who} gave this node no answer in ${PATIENCE_MS / 1000} s${way}.`
    : `An ICMP error or a rule calls ${who} ${result}${way}.`;
  // A network policy may admit the client and not the node.
  const served = new Set(
    trial.toService.filter((each) => each.from === "pod" && each.result === "answered")
      .map(({ reached }) => reached),
  );
  const isSpared = !isFromNode(trial) && podGotThrough(trial) &&
    group.every((each) => served.has(placeName(each)));
  if (isSpared) {
    return { result: "passed", evidence: "seen", text: `${text} The client is answered, though.` };
  }
  return {
    result: podGotThrough(trial) ? "doubtful" : "failed",
    evidence: "seen",
    text,
    mend: "Check that it runs, and look for a network policy or a firewall: at the endpoint, " +
      "on the way, or in this node's output chains." +
      (routers.length ? " If it is on another node, run this command there." : ""),
  };
}
