/** Whether the node has a route to both ends, and forwards between them. */
import { listed } from "../../../../../rules/diagnose/mod.ts";
import { distinct, FAMILY_NAMES } from "../../../../../rules/model/mod.ts";
import { interfaceSysctl, IPV4_FORWARDING } from "../../../../linux/sysctl.ts";
import type { Endpoint } from "../path.ts";
import { type Check, named, placeName } from "../report.ts";
import { podGotThrough, type Trial } from "../trial.ts";

export function checkRoutes(trial: Trial): Check[] {
  const { host, trace, endpoints, senders, toEndpoints } = trial;
  const step = "route";
  const checks: Check[] = [];
  const fail = (about: readonly Endpoint[], text: string, fix: string): void => {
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
      "The pod is gone or has another address. Delete it, so that it is made anew.",
    );
  }
  for (const { name } of senders.filter(({ isGiven, route }) => isGiven && !route)) {
    fail([], `This node has no route back to ${name}.`, "Add one, or a default route.");
  }
  if (checks.length || !endpoints.length) return checks;
  const ways = distinct(endpoints.map(({ address }) => {
    const { own, link } = host.routeTo(address)!;
    return own ? "this node's own addresses" : link?.name ?? "a tunnel";
  }));
  const text = `The endpoints are reached by ${listed(ways)}.`;
  return [{ step, result: "passed", evidence: "inferred", text }];
}

export function checkForwarding(trial: Trial): Check[] {
  const step = "forwarding";
  const { host, senders, family } = trial;
  // A packet is forwarded by the setting of the interface that it comes in on, and so is its reply.
  const links = distinct(senders.flatMap(({ route, endpoints }) => {
    const onward = endpoints.map(({ address }) => host.routeTo(address)).filter((to) => !to?.own);
    return onward.length ? [route, ...onward].flatMap((each) => each?.link?.name ?? []) : [];
  }));
  if (!links.length) return [];
  const off = settingsOff(trial, links);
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
    fix: "Switch it on, and find what switched it off. edgeproxy setup does so at each boot.",
    commands: family === "ip" ? off.map((name) => `sysctl -w ${name}=1`) : ["edgeproxy setup"],
  }];
}

function settingsOff({ host, family }: Trial, links: readonly string[]): string[] {
  if (family === "ip6") {
    const name = interfaceSysctl("ipv6", "all", "forwarding");
    const isForced = (link: string): boolean =>
      host.setting(interfaceSysctl("ipv6", link, "force_forwarding")) === 1;
    return host.setting(name) === 0 && !links.every(isForced) ? [name] : [];
  }
  const off = links.map((link) => interfaceSysctl("ipv4", link, "forwarding"))
    .filter((name) => host.setting(name) === 0);
  return off.length && host.setting(IPV4_FORWARDING) === 0 ? [IPV4_FORWARDING] : off;
}
