/** Endpoints and routers that are not on their link. */
import { listed } from "../../../../../rules/diagnose/mod.ts";
import type { Hop } from "../hops.ts";
import { type Check, named, placeName } from "../report.ts";
import type { Trial } from "../trial.ts";
import { askingProtocol } from "../who_has.ts";

const step = "neighbour";

export function checkNeighbours(trial: Trial): Check[] {
  const lost = trial.hops.filter(isLost);
  const kinds = Map.groupBy(lost, ({ isRouter, state }) => `${isRouter} ${state === "unheard"}`);
  return [...kinds.values()].map((hops) => describe(trial, hops));
}

function isLost({ state }: Hop): boolean {
  return state !== "there" && state !== "unknown";
}

function describe({ endpoints: all }: Trial, hops: readonly Hop[]): Check {
  const [{ address, isRouter, state }] = hops;
  const endpoints = all.filter((each) => hops.some(({ behind }) => behind.includes(each.address)));
  const links = listed(
    [...new Set(hops.map(({ link }) => link.name + (link.running ? "" : " (no carrier)")))],
    3,
  );
  const who = isRouter
    ? `${listed(hops.map((each) => each.address), 3)}, the next hop to ${named(endpoints)}`
    : named(endpoints);
  const question = `${askingProtocol(address)} on ${links} for ${who}`;
  return {
    step,
    result: "failed",
    evidence: "seen",
    text: state === "unheard"
      ? `The kernel gets no answer to ${question}, although one comes in.`
      : `Nothing answers ${question}.`,
    endpoints: endpoints.map(placeName),
    fix: state === "unheard"
      ? "Look for a firewall on this node that drops it."
      : isRouter
      ? "That node or router is down or cut off, or the route is wrong."
      : "That pod or host is down, cut off or at another address. Bring it back, or take it " +
        "out of the Service's endpoints.",
  };
}
