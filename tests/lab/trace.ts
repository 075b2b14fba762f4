/** What a node did with one packet, by the kernel's own trace of it. Silence proves nothing. */
import { netfilterHeader, NetlinkSocket } from "../../mod/linux/netlink/socket.ts";
import {
  attribute,
  attributeList,
  attributes,
  networkNumber,
  text,
} from "../../rules/netlink/message.ts";
import { must } from "./shell.ts";
import { inHost } from "./socket.ts";
import { enter } from "./topology.ts";
import { sleep } from "./until.ts";

const [TRACE_GROUP, GET_RULE, QUEUE_BYTES] = [1 << 8, 0xa07, 16 << 20];
const Trace = { TABLE: 1, CHAIN: 2, RULE: 3, VERDICT: 5, ID: 6, TRANSPORT_HEADER: 9, POLICY: 16 };
const Rule = { TABLE: 1, CHAIN: 2, HANDLE: 3, EXPRESSIONS: 4 };
const [VERDICT_CODE, EXPRESSION_NAME, DROP] = [1, 1, 0];
const EXITS = { arriving: "delivered", looping: "delivered", leaving: "sent on" };

/** The exits come before source NAT, which may change the port by which the packet is known. */
const tracingTable = (table, { protocol, sourcePort, port }) => {
  const flow = `meta l4proto ${protocol} th sport ${sourcePort}`;
  const chain = (name, hook, priority, rule) =>
    `chain ${name} { type filter hook ${hook} priority ${priority}; ${flow} ${rule}; };`;
  return `table inet ${table} {
    ${chain("entering", "prerouting", -500, `th dport ${port} meta nftrace set 1`)}
    ${chain("starting", "output", -500, `th dport ${port} meta nftrace set 1`)}
    ${chain("arriving", "input", 90, "accept")}
    ${chain("looping", "postrouting", 90, "oif lo accept")}
    ${chain("leaving", "postrouting", 90, "oif != lo accept")}
  }`;
};

/** The steps of the packets from `sourcePort`, since the last call. */
function stepsOf(listener, sourcePort) {
  const sourcePorts = new Map();
  return () => {
    const steps = [];
    const complete = listener.drain(({ body }) => {
      const fields = attributes(body.slice(), 4);
      // Of a packet's steps through one hook, only the first has its headers.
      const [id, header] = [networkNumber(fields[Trace.ID]), fields[Trace.TRANSPORT_HEADER]];
      if (header) sourcePorts.set(id, networkNumber(header.subarray(0, 2)));
      if (sourcePorts.get(id) !== sourcePort) return;
      const verdict = attributes(fields[Trace.VERDICT])[VERDICT_CODE] ?? fields[Trace.POLICY];
      steps.push({
        family: body[0],
        table: text(fields[Trace.TABLE]),
        chain: text(fields[Trace.CHAIN]),
        rule: fields[Trace.RULE],
        stops: verdict !== undefined && networkNumber(verdict) === DROP,
      });
    });
    if (!complete) throw new Error("The kernel's trace overflowed");
    return steps;
  };
}

/** A rejection is traced as a drop, so the rule itself must tell them apart. */
function rejects(node, { family, table, chain, rule }) {
  if (!rule) return false;
  using socket = inHost(node, () => new NetlinkSocket("netfilter"));
  const [{ body }] = socket.request(
    GET_RULE,
    netfilterHeader(family),
    attribute(Rule.TABLE, table),
    attribute(Rule.CHAIN, chain),
    attribute(Rule.HANDLE, rule),
  );
  return attributeList(attributes(body, 4)[Rule.EXPRESSIONS])
    .some((expression) => text(attributes(expression)[EXPRESSION_NAME]) === "reject");
}

function stoppedBy(node, step) {
  const how = rejects(node, step) ? "refused" : "dropped";
  return step.table === "edgeproxy" ? how : `${how} by table ${step.table}`;
}

/**
 * The fate in `node` of the packet that `send` sends, whose source port nothing else may use.
 * The tracing table is there only meanwhile, so that tests can flush and list the ruleset.
 */
export async function traceFate(node, flow, send, withinMs) {
  const table = `trace-${flow.sourcePort}`;
  const nft = (stdin) => must([...enter(node), "nft", "-f", "-"], { stdin });
  using listener = inHost(node, () => new NetlinkSocket("netfilter", TRACE_GROUP));
  listener.growQueue(QUEUE_BYTES);
  const newSteps = stepsOf(listener, flow.sourcePort);
  await nft(tracingTable(table, flow));
  try {
    await send();
    let entered = false;
    for (let waited = 0; waited < withinMs; waited += 5) {
      for (const step of newSteps()) {
        entered = true;
        if (step.stops) return stoppedBy(node, step);
        if (step.table === table && step.rule && step.chain in EXITS) return EXITS[step.chain];
      }
      await sleep(5);
    }
    return entered ? "lost" : "unseen";
  } finally {
    await nft(`delete table inet ${table}`);
  }
}
