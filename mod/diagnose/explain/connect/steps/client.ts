/**
 * The `client` step: says when the client's path could only be inferred, because the command cannot
 * connect as that client.
 */
import { listed } from "../../../../../rules/diagnose/mod.ts";
import type { Check } from "../report.ts";
import type { Trial } from "../trial.ts";

const step = "client";

export function checkClient({ host, senders, namespace }: Trial): Check[] {
  const [sender] = senders;
  if (!sender || namespace !== undefined) return [];
  const { name, isGiven, isPod, route } = sender;
  const untried = (text: string): Check[] => [{ step, result: "untried", text }];
  if (!isGiven) {
    return untried(
      "This node's own connections are not forwarded, so the path of " +
        `${listed(senders.map((each) => each.name))} is inferred. Give --from for one client.`,
    );
  }
  if (!isPod) return untried(`Nothing is sent in the name of ${name}, so its path is inferred.`);
  const why = route?.gateway
    ? "seems to be on another node: run this command there"
    : host.namespaces.mayEnter
    ? "has no network namespace that can be found here"
    : "cannot be entered without SYS_ADMIN: run this command as root on the node";
  return untried(`The pod ${name} ${why}. Its path is inferred.`);
}
