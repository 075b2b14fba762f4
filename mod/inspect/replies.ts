/** The running agent's replies. */
import { describeError, OperatorError } from "../log/mod.ts";
import { controlSocketPath } from "../serve/control_socket.ts";
import { answer } from "./answers.ts";
import type { Question, Reply, Report, RulesetQuestion } from "./protocol.ts";
import { PROTOCOL_VERSION, QUESTION } from "./protocol.ts";
import { selfOf, trySource } from "./self.ts";
import { caveatsOf, statusOf } from "./status.ts";
import type { AgentView, Inspectable } from "./view.ts";

const MISMATCH =
  "Use the edgeproxy that the agent runs from, or restart the agent after an upgrade";

export async function replyTo(request: string, agent: Inspectable): Promise<Reply> {
  try {
    const question = readQuestion(request);
    if (question.command === "status") return { report: statusOf(agent.view(), Date.now()) };
    if (question.command === "self") return { report: selfOf(agent.view()) };
    if (question.command === "source") {
      return { report: { findings: await trySource(agent.view(), question) } };
    }
    const look = (): Promise<Report> => answerFrom(agent.view(), question);
    // Only diff waits its turn: the others must answer even while a commit hangs.
    return { report: await (question.command === "diff" ? agent.betweenCommits(look) : look()) };
  } catch (error) {
    if (error instanceof OperatorError) return { error: error.message, mend: error.mend };
    return { error: `The agent could not answer: ${describeError(error)}`, mend: "Try again" };
  }
}

function readQuestion(request: string): Question {
  const json = JSON.parse(request);
  const question = QUESTION.safeParse(json).data;
  if (question && json.version === PROTOCOL_VERSION) return question;
  throw new OperatorError("The agent does not understand the request", { mend: MISMATCH });
}

function answerFrom(view: AgentView, question: RulesetQuestion): Promise<Report> {
  const { ruleset, settings, source } = view;
  if (!ruleset) {
    throw new OperatorError("The agent has no Services yet, from its source or from saved state", {
      mend: source?.error ?? "Wait for its first list, and see edgeproxy status",
    });
  }
  const origin = {
    type: "agent",
    location: controlSocketPath(settings.runtimeDirectory),
    node: ruleset.context.settings.nodeName,
    caveats: caveatsOf(view),
  } as const;
  return answer(question, { ruleset, origin, usesRoutes: true, announced: view.announced?.() });
}
