/** `edgeproxy diff`: prints how the kernel's rules differ from what they should be. */
import { counted, type Difference, listed } from "../../rules/diagnose/mod.ts";
import { sortedBy } from "../../rules/model/mod.ts";
import type { Settings } from "../config/settings.ts";
import { describeError, OperatorError } from "../log/mod.ts";
import { hang, paint, print, printJson, wrap } from "../log/terminal.ts";
import { describeOrigin, inquire, type InspectOptions } from "./inquire.ts";

const STYLES = { missing: "red", dormant: "red", changed: "yellow", extra: "yellow" } as const;

export async function diff(
  settings: Settings,
  { source, output }: InspectOptions,
): Promise<number> {
  const report = await inquire(settings, { command: "diff" }, source).catch((error) => {
    // As with diff(1), exit status 1 is reserved for a difference, so any error ends with 2.
    const isKnown = error instanceof OperatorError;
    throw new OperatorError(isKnown ? error.message : describeError(error), {
      fix: isKnown ? error.fix : "Run edgeproxy doctor",
      exitStatus: 2,
    });
  });
  if (output === "json") printJson(report);
  else print([...describeOrigin(report.origin), "", ...differenceLines(report.differences)]);
  return report.same ? 0 : 1;
}

export function differenceLines(differences: readonly Difference[]): string[] {
  if (!differences.length) return [paint("green", "The kernel's rules are as they should be.")];
  const count = counted(differences.length, "difference");
  const groups = sortedBy(Map.groupBy(differences, heading), ([title]) => title);
  return [
    ...groups.flatMap(([title, group]) => [
      ...wrap(title).map((line) => paint("cyan", line)),
      ...group.flatMap((each) =>
        hang(`  ${each.change}`.padEnd(11), describe(each), STYLES[each.change])
      ),
    ]),
    "",
    paint("red", `The kernel's rules have ${count} from what they should be.`),
  ];
}

function heading({ services }: Difference): string {
  return services === "all" ? "Every Service" : listed(services) || "No Service";
}

/** Uses nft's syntax, so that the object can be found in `nft list ruleset`. */
function describe({ family, object, name, key, held, wanted }: Difference): string {
  if (object !== "element") return `${family} ${object} ${name}`;
  const value = held ?? wanted;
  const element = `${family} ${name} { ${key}${value ? ` : ${value}` : ""} }`;
  return held && wanted ? `${element}, should be ${wanted}` : element;
}
