/** Part of the `forwarding` step: does a bridged uplink lose the client's packets after DNAT? */
import { checkBridgedUplink } from "../../../bridged_uplink.ts";
import { type Check, placeName } from "../report.ts";
import type { Trial } from "../trial.ts";

export function checkBridge(trial: Trial): Check[] {
  const { host, settings, family, senders, flows, frontends, trace: { origin } } = trial;
  return senders.flatMap(({ isPod, isGiven, route, endpoints }): Check[] => {
    // A pod has a port of its own, and an assumed client would not use a cluster IP.
    if (isPod || !route?.link || !isGiven && !frontends.length) return [];
    const behind = endpoints.filter(({ address, node }) =>
      node !== origin.node && host.routeTo(address)?.link === route.link
    );
    const { files, links } = host;
    const fault = behind.length &&
      checkBridgedUplink({ settings, files, links }, route.link, family);
    if (!fault) return [];
    // A client on another port of the bridge does get through, as conntrack then shows.
    const gotThrough = flows.some(({ answered, replyAddress, source }) =>
      answered && host.routeTo(source)?.link === route.link &&
      behind.some(({ address }) => address === replyAddress)
    );
    return [{
      step: "forwarding",
      result: fault.status === "error" && !gotThrough ? "failed" : "doubtful",
      evidence: "inferred",
      text: `${fault.message}.`,
      endpoints: behind.map(placeName),
      fix: `${fault.fix}.`,
      commands: fault.commands,
    }];
  });
}
