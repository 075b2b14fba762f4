/** `edgeproxy drain`: tells the agent, and waits to see where the VIPs go. */
import { counted } from "../../rules/diagnose/words.ts";
import { describeVip } from "../../rules/vip/status.ts";
import { sleep } from "../async/mod.ts";
import type { Settings } from "../config/settings.ts";
import { reportFromAgent } from "../http/control_client.ts";
import { print } from "../log/terminal.ts";
import type { DrainReport } from "./drain.ts";

/** Another node preempts in under 3 s, if there is one that can. */
const WAIT_MS = 6000;
const POLL_MS = 200;

export async function drain({ runtimeDirectory }: Settings, undo: boolean): Promise<number> {
  const ask = (): Promise<DrainReport> =>
    reportFromAgent(runtimeDirectory, { command: "drain", undo });
  const held = ({ announced = [] }: DrainReport) =>
    announced.filter(({ state }) => state === "held");
  let report = await ask();
  if (undo) {
    print([`${report.node} is not drained, and may take VIPs again.`]);
    return 0;
  }
  for (const end = performance.now() + WAIT_MS; held(report).length && performance.now() < end;) {
    await sleep(POLL_MS);
    report = await ask();
  }
  const left = held(report).length;
  print([
    ...report.announced?.map(describeVip) ??
      ["The agent runs without --announce, so it has no VIP."],
    `${report.node} is drained until you run: edgeproxy drain --undo`,
    ...left
      ? [
        `It still has ${
          counted(left, "VIP")
        } that no other node can serve as well. See edgeproxy status on the other nodes.`,
      ]
      : [],
  ]);
  return left ? 1 : 0;
}
