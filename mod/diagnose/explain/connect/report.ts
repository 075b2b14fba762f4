/** What `explain --connect` answers. */
import { listed, withPod } from "../../../../rules/diagnose/mod.ts";
import { joinHostPort } from "../../../../rules/model/mod.ts";
import type { Answer, Place } from "../../../linux/sockets/probe.ts";

/** Causes come before what they cause, so the first that fails is the one to fix. */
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

export interface Check {
  readonly step: typeof STEPS[number];
  readonly result: "passed" | "failed" | "doubtful" | "untried";
  /** `seen` in real packets, or `inferred` from rules, routes and settings. */
  readonly evidence?: "seen" | "inferred";
  readonly text: string;
  /** Those that it is about, each as `address:port`. */
  readonly endpoints?: readonly string[];
  readonly fix?: string;
  /** Shell commands that carry out the fix. */
  readonly commands?: readonly string[];
}

export interface Attempt extends Place {
  readonly to: "service" | "endpoint";
  readonly from: "node" | "pod";
  readonly source?: string;
  readonly pod?: string;
  readonly result: Answer | "silent" | "untried";
  /** Why it is untried. */
  readonly error?: string;
  /** Where conntrack says that it went, as `address:port`. */
  readonly reached?: string;
  /** Whether conntrack saw a reply. */
  readonly replied?: boolean;
}

export interface ConnectReport {
  /** No step failed. */
  readonly ok: boolean;
  readonly failedStep?: Check["step"];
  readonly checks: readonly Check[];
  readonly attempts: readonly Attempt[];
}

export function placeName({ address, port }: Place): string {
  return joinHostPort(address, port);
}

/** `10.244.1.5:8080 (web-0), 10.244.1.6:8080 and 7 more` */
export function named(endpoints: readonly (Place & { readonly pod?: string })[]): string {
  return listed(endpoints.map((each) => withPod(placeName(each), each.pod)), 3);
}

export function capitalised(text: string): string {
  return text.charAt(0).toUpperCase() + text.slice(1);
}
