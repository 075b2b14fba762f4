/** The value types for Kubernetes label keys and label selectors. */
import { isLabelKey, isLabelValue } from "../../rules/model/mod.ts";
import { scalar, type ValueType } from "./value_types.ts";

/** The selector goes into the URL of every request for Services and EndpointSlices. */
const MAX_SELECTOR_CHARS = 4096;
const REQUIREMENT =
  /^(?:! ?([^ ]+)|([^ !=<>]+)(?: ?(?:==?|!=) ?([^ ]*)| ?[<>] ?\d+| (?:not)?in ?\((.*)\))?)$/;

export const labelKey: ValueType<string> = scalar(
  "KEY",
  "a label's key alone, such as example.com/site",
  (text) => !text || isLabelKey(text) ? text : undefined,
);

export const labelSelector: ValueType<string> = scalar(
  "SELECTOR",
  `a label selector as for kubectl -l, such as "site in (17,all)", of up to ${MAX_SELECTOR_CHARS} characters`,
  (given) => {
    if (given.length > MAX_SELECTOR_CHARS) return undefined;
    const text = given.replace(/\s+/g, " ");
    // A comma inside parentheses separates values, and not requirements.
    return !text || text.split(/,(?![^(]*\))/).every(isRequirement) ? text : undefined;
  },
);

function isRequirement(text: string): boolean {
  const [, absentKey, presentKey, value, values] = REQUIREMENT.exec(text.trim()) ?? [];
  return isLabelKey(absentKey ?? presentKey ?? "") &&
    (values?.split(",") ?? [value ?? ""]).every((each) => isLabelValue(each.trim()));
}
