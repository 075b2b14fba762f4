/**
 * The result of `explain --connect`, and its text form. `--output json` prints these objects as
 * they are, so their keys and values are fixed.
 */
import { capitalised, listed, withPod } from "../../../../rules/diagnose/mod.ts";
import { distinct, joinHostPort } from "../../../../rules/model/mod.ts";
import type { Answer, Place } from "../../../linux/sockets/probe.ts";
import type { Finding } from "../../../log/finding.ts";
import { hang, paint, shellCommand, type Style } from "../../../log/terminal.ts";

/** Causes come before their effects, so the first step that fails is the one to fix. */
export const STEPS = [
  "client",
  "address",
  "rules",
  "route",
  "forwarding",
  "firewall",
  "neighbour",
  "endpoint",
  "replies",
  "service",
] as const;

const [STEP_WIDTH, RESULT_WIDTH] = [13, 10];
const RESULTS: Readonly<Record<Check["result"], [word: string, Style]>> = {
  passed: ["ok", "green"],
  failed: ["FAILED", "red"],
  doubtful: ["doubtful", "yellow"],
  untried: ["untried", "dim"],
};

/**
 * The result of one step. It has a `Finding`'s fix, but is about one connection and not the host,
 * so it also says whether the step could be tried, and on what evidence.
 */
export interface Check extends Pick<Finding, "fix" | "commands"> {
  readonly step: typeof STEPS[number];
  readonly result: "passed" | "failed" | "doubtful" | "untried";
  /** The result was `seen` in real packets, or `inferred` from rules, routes and settings. */
  readonly evidence?: "seen" | "inferred";
  readonly text: string;
  /** The endpoints that the check is about, each as `address:port`. */
  readonly endpoints?: readonly string[];
}

export interface Attempt extends Place {
  readonly to: "service" | "endpoint";
  readonly from: "node" | "pod";
  readonly source?: string;
  readonly pod?: string;
  readonly result: Answer | "silent" | "untried";
  /** Why the connection could not be tried. */
  readonly error?: string;
  /** The destination after translation, according to conntrack, as `address:port`. */
  readonly reached?: string;
  /** Whether conntrack saw a reply. */
  readonly replied?: boolean;
}

export interface ConnectReport {
  /** This is true if no step failed. */
  readonly ok: boolean;
  readonly failedStep?: Check["step"];
  readonly checks: readonly Check[];
  readonly attempts: readonly Attempt[];
}

export function placeName({ address, port }: Place): string {
  return joinHostPort(address, port);
}

/** Gives `10.244.1.5:8080 (web-0), 10.244.1.6:8080 and 7 more`. */
export function named(endpoints: readonly (Place & { readonly pod?: string })[]): string {
  return listed(endpoints.map((each) => withPod(placeName(each), each.pod)), 3);
}

export function connectLines(report: ConnectReport): string[] {
  return [
    paint("bold", "The path, tried"),
    ...report.checks.flatMap(checkLines),
    "",
    ...ending(report),
  ];
}

function checkLines({ step, result, evidence, text, fix, commands = [] }: Check): string[] {
  const [word, style] = RESULTS[result];
  const head = capitalised(step).padEnd(STEP_WIDTH) + word.padEnd(RESULT_WIDTH);
  return [
    ...hang(head, evidence ? `${capitalised(evidence)}: ${text}` : text, style),
    ...fix ? hang(" ".repeat(STEP_WIDTH) + "Fix".padEnd(RESULT_WIDTH), fix, "bold") : [],
    ...commands.flatMap((command) => shellCommand(command, head.length)),
  ];
}

function ending({ failedStep, checks }: ConnectReport): string[] {
  const line = (label: string, text: string, style: Style): string[] =>
    hang(label.padEnd(STEP_WIDTH), text, style);
  if (failedStep) return line("Fails", `The first step that fails is: ${failedStep}.`, "red");
  const stepsThat = (wanted: Check["result"]): string[] =>
    distinct(checks.filter(({ result }) => result === wanted).map(({ step }) => step));
  const [doubtful, untried] = [stepsThat("doubtful"), stepsThat("untried")];
  if (doubtful.length) {
    const text = `No step fails, but there may be a problem with: ${listed(doubtful)}.`;
    return line("Doubtful", text, "yellow");
  }
  const rest = untried.length ? ` Not tried: ${listed(untried)}.` : "";
  return line("No fault", `No step fails.${rest}`, "green");
}
