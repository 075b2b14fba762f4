/**
 * Sends a command's question to the running agent. If there is none, the command reads the Services
 * and answers the question itself.
 */
import type { Settings } from "../config/settings.ts";
import { AgentOutOfReach, reportFromAgent } from "../http/control_client.ts";
import { hasCapability } from "../linux/capabilities.ts";
import { configError, OperatorError } from "../log/mod.ts";
import { paint, wrap } from "../log/terminal.ts";
import { answer, type Subject } from "./answers.ts";
import { subjectFromSavedState, subjectFromSource } from "./offline.ts";
import {
  type Origin,
  PROTOCOL_VERSION,
  type Question,
  type Reports,
  type RulesetQuestion,
} from "./protocol.ts";

export type SourceChoice = "auto" | Origin["type"];

export interface InspectOptions {
  readonly output: "text" | "json";
  readonly source: SourceChoice;
}

/** An agent that takes longer than this to give its status is reported as stuck. */
const STATUS_TIMEOUT_MS = 10_000;

export async function fromAgent<Q extends Question>(
  { runtimeDirectory }: Settings,
  question: Q,
): Promise<Reports[Q["command"]]> {
  const request = { version: PROTOCOL_VERSION, ...question };
  const timeoutMs = ["status", "self"].includes(question.command) ? STATUS_TIMEOUT_MS : undefined;
  return await reportFromAgent(runtimeDirectory, request, timeoutMs);
}

export async function inquire<Q extends RulesetQuestion>(
  settings: Settings,
  question: Q,
  source: SourceChoice,
): Promise<Reports[Q["command"]]> {
  const forKernel = question.command === "diff";
  let subject: Subject;
  if (source === "auto" || source === "agent") {
    try {
      return await fromAgent(settings, question);
    } catch (error) {
      if (source === "agent" || !(error instanceof AgentOutOfReach)) throw error;
      subject = await subjectWithoutAgent(settings, forKernel, error);
    }
  } else subject = await subjectFromChoice(settings, forKernel, source);

  if (forKernel && !hasCapability("NET_ADMIN")) {
    throw new OperatorError("Reading the kernel's rules needs NET_ADMIN", {
      fix: "Run the command as root",
    });
  }
  return await answer(question, subject) as Reports[Q["command"]];
}

export function describeOrigin({ type, location, node, caveats }: Origin): string[] {
  const what = {
    agent: "the running agent",
    manifests: `the manifests in ${location}`,
    saved: `the saved state in ${location}`,
    cluster: `the cluster at ${location}`,
  }[type];
  return wrap([`From ${what}, for node ${node}.`, ...caveats].join(" ")).map((line) =>
    paint(caveats.length ? "yellow" : "dim", line)
  );
}

async function subjectFromChoice(
  settings: Settings,
  forKernel: boolean,
  source: "manifests" | "saved" | "cluster",
): Promise<Subject> {
  if (source === "cluster") {
    return await subjectFromSource({ ...settings, manifests: undefined }, forKernel);
  }
  if (source === "manifests") {
    if (!settings.manifests) throw configError("No manifests are given", "Give --manifests PATH");
    return await subjectFromSource(settings, forKernel);
  }
  const saved = await subjectFromSavedState(settings, forKernel);
  if (saved) return saved;
  throw new OperatorError(`There is no saved state in ${settings.savedState.directory}`, {
    fix: "Give --state-dir the agent's state directory",
  });
}

async function subjectWithoutAgent(
  settings: Settings,
  forKernel: boolean,
  agent: AgentOutOfReach,
): Promise<Subject> {
  const { kubeconfig, master, apiServers } = settings.cluster;
  const namesCluster = Boolean(kubeconfig || master || apiServers.length);
  let subject: Subject | undefined;
  try {
    if (!settings.manifests) subject = await subjectFromSavedState(settings, forKernel);
    if (!subject && (settings.manifests || namesCluster)) {
      subject = await subjectFromSource(settings, forKernel);
    }
  } catch (error) {
    if (!(error instanceof OperatorError)) throw error;
    // A user who may not open the socket cannot read the state either, and the same fix solves
    // both.
    if (agent.isForbidden) throw agent;
    throw new OperatorError(`${agent.message}. ${error.message}`, error);
  }
  if (!subject) {
    throw new OperatorError(agent.message, {
      fix: `${agent.fix}. With no agent, give --manifests or --state-dir`,
    });
  }
  const why = agent.isForbidden ? `${agent.message} to ask the agent.` : "No agent is running.";
  return { ...subject, origin: { ...subject.origin, caveats: [why, ...subject.origin.caveats] } };
}
