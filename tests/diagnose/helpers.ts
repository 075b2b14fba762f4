import assert from "node:assert/strict";
import { PROTOCOL_VERSION } from "../../mod/diagnose/protocol.ts";
import { askAgent } from "../../mod/http/control_client.ts";

/** Gets a report straight from the agent's socket, which is much quicker than running a command. */
export async function ask(lab, question) {
  const reply = await askAgent(lab.agent.runtimeDirectory, {
    version: PROTOCOL_VERSION,
    ...question,
  });
  if (reply.error) throw new Error(reply.error);
  return reply.report;
}

export function assertFits(text) {
  for (const line of text.split("\n")) {
    assert.ok(line.length <= 80, `Over 80 columns: ${line}`);
    assert.doesNotMatch(line, /\p{Cc}/u);
  }
}

/** Runs a command on the node. `text` is its output with the wrapping undone. */
export async function command(lab, args, wantedStatus = 0, options = {}) {
  const result = await lab.agent.run(args, options);
  assert.equal(result.code, wantedStatus, result.output);
  if (args.includes("json")) return JSON.parse(result.stdout);
  assertFits(result.stdout);
  return { ...result, text: result.output.replace(/\s+/g, " ") };
}

/** Runs as root with no capabilities, so that the source tree is readable wherever it is. */
export const WITHOUT_CAPABILITIES = {
  wrapper: ["setpriv", "--bounding-set=-all", "--inh-caps=-all"],
};

export const inFolder = (folder) => ["env", "-C", folder];
