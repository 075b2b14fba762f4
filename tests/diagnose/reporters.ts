/** The parts of an agent that give its status and metrics, over a view that the test makes up. */
import { addAgentMetrics } from "../../mod/agent/metrics.ts";
import { statusLines } from "../../mod/diagnose/status/command.ts";
import { snapshotOf } from "../../mod/diagnose/status/concerns.ts";
import { statusOf } from "../../mod/diagnose/status/report.ts";
import { loadDiagnoses } from "../../mod/features.ts";
import { Registry } from "../../mod/metrics/registry.ts";
import { SiteStatus } from "../../mod/site/status.ts";
import { SavedStateRecorder } from "../../mod/state/recorder.ts";

const DIAGNOSES = await loadDiagnoses();
export const SOURCE = { type: "cluster", location: "https://api", connected: true };

/** `fields` replace those of a healthy agent. `stateFile` stands in for the saved state's writer. */
export function reportersOn(ruleset, { stateFile, observers = [], dataplane, ...fields } = {}) {
  const view = {
    settings: { rules: ruleset.context.settings, savedState: { directory: "/state" } },
    ruleset,
    basis: "source",
    source: SOURCE,
    currentAt: Date.now(),
    commits: { repairs: 0 },
    ...fields,
  };
  const metrics = new Registry();
  const checkpoint = { file: { writeFailures: 0, ...stateFile } };
  const all = [
    new SavedStateRecorder(() => ({ checkpoint }), metrics),
    new SiteStatus({ view: () => view, metrics }),
    ...observers,
  ];
  addAgentMetrics(metrics, { observers: all, dataplane, lifetimes: () => undefined });
  const status = () => statusOf(view, all, Date.now());
  return {
    status,
    lines: () => statusLines(status(), DIAGNOSES),
    scrape: async () => (await metrics.scrape(snapshotOf(view))).split("\n"),
  };
}
