/** The `neighbour` step: reports endpoints and routers that do not answer ARP or NDP. */
import { listed } from "../../../../../rules/diagnose/mod.ts";
import { neighbourProtocol, type NextHop } from "../neighbours.ts";
import { type Check, named, placeName } from "../report.ts";
import type { Trial } from "../trial.ts";

const step = "neighbour";

export function checkNeighbours(trial: Trial): Check[] {
  const lost = trial.hops.filter(isLost);
  const kinds = Map.groupBy(lost, ({ isRouter, state }) => `${isRouter} ${state === "filtered"}`);
  return [...kinds.values()].map((hops) => describe(trial, hops));
}

function isLost({ state }: NextHop): boolean {
  return state !== "present" && state !== "unknown";
}

function describe({ endpoints: all }: Trial, hops: readonly NextHop[]): Check {
  const [{ address, isRouter, state }] = hops;
  const endpoints = all.filter((each) => hops.some(({ behind }) => behind.includes(each.address)));
  const links = listed(
    [...new Set(hops.map(({ link }) => link.name + (link.running ? "" : " (no carrier)")))],
    3,
  );
  const who = isRouter
    ? `${listed(hops.map((each) => each.address), 3)}, the next hop to ${named(endpoints)}`
    : named(endpoints);
  const question = `${neighbourProtocol(address)} on ${links} for ${who}`;
  return {
    step,
    result: "failed",
    evidence: "seen",
    text: state === "filtered"
      ? `The kernel gets no answer to ${question}, although one arrives on the wire.`
      : `Nothing answers ${question}.`,
    endpoints: endpoints.map(placeName),
    fix: state === "filtered"
      ? "Look for a firewall on this node that drops it."
      : isRouter
      ? "That node or router is down or cut off, or the route is wrong."
      : "That pod or host is down, cut off or at another address. Bring it back, or take it " +
        "out of the Service's endpoints.",
  };
}
