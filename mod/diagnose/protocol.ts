/** The questions that commands send to the agent's socket, and the reports that they get back. */
import * as z from "zod/mini";
import type { Difference, ServiceReport, Trace } from "../../rules/diagnose/mod.ts";
import { parseAddress } from "../../rules/model/mod.ts";
import type { Finding } from "../log/finding.ts";
import type { SelfReport } from "./self.ts";
import type { StatusReport } from "./status/report.ts";

/**
 * Raise this when a report changes shape, since after an upgrade a new command may meet an old
 * agent.
 */
export const PROTOCOL_VERSION = 1;

export const QUESTION = z.discriminatedUnion("command", [
  z.object({ command: z.literal("status") }),
  z.object({ command: z.literal("services"), name: z.optional(z.string()) }),
  z.object({
    command: z.literal("explain"),
    target: z.string(),
    from: z.string().check(z.refine((from) => from === "node" || parseAddress(from) === from)),
    protocol: z.optional(z.enum(["tcp", "udp", "sctp"])),
  }),
  z.object({ command: z.literal("diff") }),
  z.object({ command: z.literal("self") }),
  z.object({
    command: z.literal("checkSource"),
    node: z.string(),
    master: z.optional(z.string()),
    apiServers: z.array(z.string()),
  }),
]);

export type Question = z.infer<typeof QUESTION>;
/** The questions that a ruleset can answer, with or without an agent. */
export type RulesetQuestion = Exclude<Question, { command: "status" | "self" | "checkSource" }>;

/** Where the Services behind an answer came from. */
export interface Origin {
  readonly type: "agent" | "manifests" | "saved" | "cluster";
  readonly location: string;
  readonly node: string;
  /** Reasons why the answer may differ from what really happens to packets. */
  readonly caveats: readonly string[];
}

export interface Reports {
  readonly status: StatusReport;
  readonly self: SelfReport;
  readonly checkSource: { readonly findings: readonly Finding[] };
  readonly services: { readonly origin: Origin; readonly services: readonly ServiceReport[] };
  readonly explain: { readonly origin: Origin } & Trace;
  readonly diff: {
    readonly origin: Origin;
    readonly same: boolean;
    readonly differences: readonly Difference[];
  };
}

export type Report = Reports[keyof Reports];
