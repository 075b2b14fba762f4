/**
 * The `route` and `forwarding` steps: does the node have a route to both ends, and does it forward
 * between them?
 */
import { listed } from "../../../../../rules/diagnose/mod.ts";
import { distinct, FAMILY_NAMES } from "../../../../../rules/model/mod.ts";
import { sysctlsThatStopForwarding } from "../../../forwarding.ts";
import type { PathEndpoint } from "../path.ts";
import { type Check, named, placeName } from "../report.ts";
import { podGotThrough, type Trial } from "../trial.ts";

export function checkRoutes(trial: Trial): Check[] {
  const { host, trace, endpoints, senders, toEndpoints } = trial;
  const step = "route";
  const checks: Check[] = [];
  const fail = (about: readonly PathEndpoint[], text: string, fix: string): void => {
    const names = about.length ? about.map(placeName) : undefined;
    checks.push({ step, result: "failed", evidence: "inferred", text, endpoints: names, fix });
  };
  const lost = endpoints.filter(({ address }) => !host.routeTo(address));
  if (lost.length) {
    fail(
      lost,
      `This node has no route to ${named(lost)}.`,
      "Add one. For a pod that is the network plugin's job, so check that it runs here.",
    );
  }
  const uplink = host.uplink(trial.family);
  const strays = endpoints.filter(({ address, node }, i) =>
    node === trace.origin.node && host.routeTo(address)?.gateway &&
    host.routeTo(address)?.link === uplink &&
    ["silent", "unreachable"].includes(toEndpoints[i]?.result) && !toEndpoints[i].replied
  );
  if (strays.length) {
    fail(
      strays,
      `The cluster has ${named(strays)} on this node, but the route leads away, to ` +
        `${host.routeTo(strays[0].address)!.gateway}, and no answer comes.`,
      "The pod is gone or has another address. Delete it, so that it is recreated.",
    );
  }
  for (const { name } of senders.filter(({ isGiven, route }) => isGiven && !route)) {
    fail([], `This node has no route back to ${name}.`, "Add one, or a default route.");
  }
  if (checks.length || !endpoints.length) return checks;
  const exits = distinct(endpoints.map(({ address }) => {
    const { own, link } = host.routeTo(address)!;
    return own ? "this node's own addresses" : link?.name ?? "a tunnel";
  }));
  const text = `The endpoints are reached by ${listed(exits)}.`;
  return [{ step, result: "passed", evidence: "inferred", text }];
}

export function checkForwarding(trial: Trial): Check[] {
  const step = "forwarding";
  const { host, senders, family } = trial;
  // The kernel forwards a packet only if the interface that it arrives on allows it. That goes for
  // the reply too, so both ends' interfaces count.
  const links = distinct(senders.flatMap(({ route, endpoints }) => {
    const onward = endpoints.map(({ address }) => host.routeTo(address)).filter((to) => !to?.own);
    return onward.length ? [route, ...onward].flatMap((each) => each?.link?.name ?? []) : [];
  }));
  if (!links.length) return [];
  const off = sysctlsThatStopForwarding(host.files, family, links);
  const gotThrough = podGotThrough(trial);
  if (!off.length || gotThrough) {
    const text = `This node forwards ${FAMILY_NAMES[family]}.`;
    return [{ step, result: "passed", evidence: gotThrough ? "seen" : "inferred", text }];
  }
  return [{
    step,
    result: "failed",
    evidence: gotThrough === false ? "seen" : "inferred",
    text: `${listed(off)} ${off.length > 1 ? "are" : "is"} 0, so only this node's own ` +
      "connections reach the endpoints.",
    fix: "Switch it on, and find what switched it off. edgeproxy setup sets it at each boot.",
    commands: family === "ip" ? off.map((name) => `sysctl -w ${name}=1`) : ["edgeproxy setup"],
  }];
}
