/** What `explain --connect` found, for a person. */
import { counted, listed } from "../../../rules/diagnose/mod.ts";
import { distinct } from "../../../rules/model/mod.ts";
import { hang, paint, shellCommand, type Style } from "../../log/terminal.ts";
import { capitalised, type Check, type ConnectReport } from "./connect/report.ts";

const [STEP_WIDTH, RESULT_WIDTH] = [13, 10];
const RESULTS: Readonly<Record<Check["result"], [word: string, Style]>> = {
  passed: ["ok", "green"],
  failed: ["FAILED", "red"],
  doubtful: ["in doubt", "yellow"],
  untried: ["untried", "dim"],
};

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
    const text = `No step fails, with ${counted(doubtful.length, "doubt")}: ${listed(doubtful)}.`;
    return line("In doubt", text, "yellow");
  }
  const rest = untried.length ? ` Not tried: ${listed(untried)}.` : "";
  return line("No fault", `No step fails.${rest}`, "green");
}
