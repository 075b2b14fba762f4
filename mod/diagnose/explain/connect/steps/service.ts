/** The `service` step: reports what happened to the connections to the target itself. */
import { distinct } from "../../../../../rules/model/mod.ts";
import { hasFailed } from "../attempts.ts";
import { isFromNode } from "../path.ts";
import { type Attempt, type Check, placeName } from "../report.ts";
import type { Trial } from "../trial.ts";

const step = "service";
const RESULT_WORDS: Readonly<Record<Attempt["result"], string>> = {
  answered: "answered",
  refused: "refused",
  unreachable: "reported unreachable",
  prohibited: "prohibited",
  silent: "not answered",
  untried: "not tried",
};

export function checkService(trial: Trial, earlier: readonly Check[]): Check {
  const { toService, serviceUntried, trace: { connection } } = trial;
  const attempts = toService.filter(({ result }) => result !== "untried");
  if (!attempts.length) {
    return { step, result: "untried", text: serviceUntried ?? `${toService[0].error}.` };
  }
  const failures = attempts.filter((each) => hasFailed(each, connection.protocol));
  const strays = attempts.filter((each) => isStray(trial, each));
  const answered = attempts.filter(({ result }) => result === "answered");
  const shown = [failures, strays, answered, attempts].find(({ length }) => length)!;
  const text = describe(trial, shown, attempts.length);
  if (!failures.length && !strays.length) {
    return answered.length
      ? { step, result: "passed", evidence: "seen", text }
      : { step, result: "untried", text: `${text} For UDP that proves nothing.` };
  }
  const hasCause = earlier.some(({ result }) => result === "failed");
  const isFromClient = attempts[0].from === "pod" || isFromNode(trial);
  return {
    step,
    result: failures.length && (isFromClient || hasCause) ? "failed" : "doubtful",
    evidence: "seen",
    text,
    fix: hasCause ? undefined : fixFor(trial, shown[0]),
  };
}

/** Whether the connection went somewhere that edgeproxy's rules would not send it. */
function isStray({ trace, ownTrace }: Trial, { from, reached }: Attempt): boolean {
  const { outcome, endpoints } = from === "pod" ? trace : ownTrace;
  return outcome === "forwarded" && reached !== undefined &&
    !endpoints.some((each) => each.inUse && placeName(each) === reached);
}

function describe(trial: Trial, some: readonly Attempt[], all: number): string {
  const [{ from, source, result, reached }] = some;
  const target = placeName(trial.trace.connection);
  const count = some.length === all ? `${all}` : `${some.length} of ${all}`;
  const subject = all > 1 ? `${count} connections` : "A connection";
  const sender = from === "pod" ? `inside the pod ${source}` : "this node";
  const hasOneDestination = reached && distinct(some.map((each) => each.reached)).length === 1;
  const route = !hasOneDestination
    ? ""
    : reached !== target
    ? ` went to ${reached}${isStray(trial, some[0]) ? ", which is no endpoint in use," : ""} and`
    : isStray(trial, some[0])
    ? " matched no rule that translates it, and"
    : "";
  const verb = some.length > 1 ? "were" : "was";
  return `${subject} from ${sender} to ${target}${route} ${verb} ${RESULT_WORDS[result]}.`;
}

function fixFor(trial: Trial, attempt: Attempt): string | undefined {
  if (trial.trace.outcome === "untouched") return "No Service has it: check the address and port.";
  if (isStray(trial, attempt)) {
    return "Unless the endpoints have just changed, another program's NAT rules come first. " +
      "See edgeproxy doctor and edgeproxy diff.";
  }
  if (attempt.from === "node") return "See edgeproxy doctor, and this node's output chains.";
  return "Look for a network policy that stops this pod, and at the pod's own routes. " +
    "edgeproxy doctor checks hairpin mode and rp_filter.";
}
