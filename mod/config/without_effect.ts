/** Names each setting that was given and changes nothing, so that none is dropped silently. */
import { sameJson } from "../../rules/model/mod.ts";
import { excerpt } from "../files/excerpt.ts";
import { gatesWithoutEffect } from "./feature_gates.ts";
import type { Given, Note } from "./given.ts";
import { settingsOfOtherModes } from "./proxy_mode.ts";
import { IGNORED_SETTINGS } from "./table/ignored.ts";
import type { Setting } from "./table/setting.ts";
import { type Schema, TABLE } from "./table/table.ts";

export function settingsWithoutEffect(schema: Schema, given: Given): Note[] {
  const note = (level: Note["level"], where: string, settings: readonly Setting[]): Note[] => {
    const names = settings.filter((each) => isSet(given, each)).map((each) =>
      given.place(each).name
    );
    return names.length ? [{ level, message: `No effect ${where}: ${names.join(", ")}` }] : [];
  };
  const detection = given.value(TABLE.detectLocalMode);
  const mode = given.value(TABLE.mode) || "iptables";
  const outranked = given.value(TABLE.apiServers).length ? [TABLE.master] : [];
  const gates = excerpt(gatesWithoutEffect(given).join(", "), 2000);
  return [
    ...note("info", "in edgeproxy", IGNORED_SETTINGS),
    ...gates
      ? [{ level: "info", message: `No effect among the feature gates: ${gates}` } as const]
      : [],
    ...note("warn", `in mode ${mode}`, settingsOfOtherModes(given)),
    ...note("warn", `with detectLocalMode ${detection}`, [
      ...detection === "BridgeInterface" ? [] : [TABLE.bridgeInterface],
      ...detection === "InterfaceNamePrefix" ? [] : [TABLE.interfaceNamePrefix],
    ]),
    ...given.value(TABLE.manifests)
      ? note("info", "with manifests", schema.effective.filter((each) => each.needsCluster))
      : note("warn", "beside --api-servers", outranked),
  ];
}

/** kubeadm writes out every field, with a zero or the default in those that nobody set. */
function isSet(given: Given, setting: Setting): boolean {
  if (given.isFlag(setting)) return true;
  const value = given.value(setting);
  const isZero = value === 0 || ["0", "0s", "[]"].includes(value as string);
  return !isZero && !sameJson(value, setting.default);
}
