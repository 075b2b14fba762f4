/** `edgeproxy explain`: prints what the rules do with a new connection, and can then try it. */
import {
  capitalised,
  foldOtherSites,
  type Outcome,
  parseTarget,
  type Trace,
  type TracedEndpoint,
  withPod,
} from "../../../rules/diagnose/mod.ts";
import { joinHostPort } from "../../../rules/model/mod.ts";
import type { Settings } from "../../config/settings.ts";
import { configError } from "../../log/mod.ts";
import { hang, paint, print, printJson, type Style, wrap } from "../../log/terminal.ts";
import { describeOrigin, inquire, type InspectOptions } from "../inquire.ts";

export interface ExplainOptions extends InspectOptions {
  readonly from: string;
  readonly udp: boolean;
  readonly sctp: boolean;
  readonly connect: boolean;
}

const LABEL_WIDTH = 13;
const OUTCOME_STYLES: Readonly<Record<Outcome, Style>> = {
  forwarded: "green",
  relayed: "green",
  untouched: "yellow",
  elsewhere: "yellow",
  refused: "red",
  dropped: "red",
  unreachable: "red",
};

export async function explain(
  settings: Settings,
  target: string,
  { from, udp, sctp, connect, source, output }: ExplainOptions,
): Promise<number> {
  if (udp && sctp) throw configError("Cannot use both --udp and --sctp", "Give one at a time");
  const parsed = parseTarget(target, from);
  if ("error" in parsed) throw configError(parsed.error, parsed.fix);
  const protocol = udp ? "udp" : sctp ? "sctp" : undefined;
  const report = await inquire(settings, { command: "explain", target, from, protocol }, source);
  if (output === "text") print([...describeOrigin(report.origin), "", ...traceLines(report)]);
  const tried = connect
    ? await (await import("./connect/connect.ts"))
      .connect(settings, target, report, (question) => inquire(settings, question, source))
    : undefined;
  if (output === "json") printJson({ ...report, connect: tried });
  else if (tried) print(["", ...(await import("./connect/report.ts")).connectLines(tried)]);
  return tried && !tried.ok ? 1 : 0;
}

export function traceLines(
  { connection, service, clientFails, steps, endpoints, outcome, summary, fix }: Trace,
): string[] {
  const { address, port, protocol, from } = connection;
  const client = from === "node" ? "this node" : from;
  // If the Service has no address that the client can use, the title names the Service instead.
  const isShutOut = clientFails && !steps.some(({ topic }) => topic === "service");
  const to = isShutOut ? service : joinHostPort(address, port);
  const title = `${protocol.toUpperCase()} from ${client} to ${to}`;
  const [shown, rest] = foldOtherSites(endpoints);
  return [
    ...wrap(title).map((line) => paint("bold", line)),
    ...steps.flatMap(({ topic, text }) => hang(label(topic), text, "bold")),
    ...shown.flatMap((endpoint, i) => {
      const share = endpoint.inUse ? `${Number((endpoint.share * 100).toFixed(1))}%` : "-";
      const head = label(i ? "" : "endpoints") + share.padEnd(7);
      return hang(head, describeEndpoint(endpoint), "bold");
    }),
    ...rest ? hang(label(shown.length ? "" : "endpoints") + "-".padEnd(7), rest, "bold") : [],
    "",
    ...hang(label(outcome), summary, OUTCOME_STYLES[outcome]),
    ...fix ? hang(label("fix"), fix, "bold") : [],
  ];
}

function label(word: string): string {
  return capitalised(word).padEnd(LABEL_WIDTH);
}

function describeEndpoint(
  { address, port, pod, node, inUse, reason, sees }: TracedEndpoint,
): string {
  const name = withPod(joinHostPort(address, port), pod) + (node ? ` on ${node}` : "");
  if (!inUse) return `${name}, unused${reason ? `: ${reason}` : ""}`;
  return [name, reason, sees && `sees ${sees}`].filter(Boolean).join(", ");
}
