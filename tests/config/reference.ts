/** The tables of docs/reference/configuration.md. Run this file to write them again. */
import { KERNEL_SETTINGS, MONITORING_SETTINGS } from "../../mod/config/table/host.ts";
import { IGNORED_SETTINGS } from "../../mod/config/table/ignored.ts";
import { describeDefault } from "../../mod/config/table/setting.ts";
import { OFFLINE_SETTINGS, SOURCE_SETTINGS } from "../../mod/config/table/sources.ts";
import { MODE_SETTINGS, TRAFFIC_SETTINGS } from "../../mod/config/table/traffic.ts";
import { FEATURES } from "../../mod/features.ts";

export const PAGE = new URL("../../docs/reference/configuration.md", import.meta.url);
const MARK = "<!-- From here on, written by: deno run -A tests/config/reference.ts -->";

const code = (text) => text ? `\`${text}\`` : "";
const row = (cells) => `| ${cells.join(" | ")} |`;

function table(title, header, rows) {
  return [`### ${title}\n`, row(header), row(header.map(() => "---")), ...rows.map(row)].join("\n");
}

function names({ flag, short, type, field }) {
  const usage = [short && `-${short},`, `--${flag}`, type.placeholder].filter(Boolean).join(" ");
  return [code(flag && usage), code(field)];
}

function topic(title, settings) {
  const rows = Object.values(settings).map((each) => [
    ...names(each),
    each.defaultText ?? code(each.default === false ? "false" : describeDefault(each)),
    each.help,
  ]);
  return table(title, ["Flag", "Field", "Default", "Meaning"], rows);
}

export function withFreshTables(page) {
  return [
    page.split(MARK)[0] + MARK,
    topic("The cluster and the node", SOURCE_SETTINGS),
    topic("Traffic", TRAFFIC_SETTINGS),
    topic("The modes' sections", MODE_SETTINGS),
    topic("Running offline", OFFLINE_SETTINGS),
    ...FEATURES.map(({ title, table }) => topic(title, table)),
    topic("Health, metrics and the log", MONITORING_SETTINGS),
    topic("The kernel", KERNEL_SETTINGS),
    table(
      "Accepted with no effect",
      ["Flag", "Field", "Why"],
      IGNORED_SETTINGS.map((each) => [...names(each), each.help]),
    ),
  ].join("\n\n") + "\n";
}

if (import.meta.main) {
  Deno.writeTextFileSync(PAGE, withFreshTables(Deno.readTextFileSync(PAGE)));
  await new Deno.Command(Deno.execPath(), { args: ["fmt", PAGE.pathname] }).output();
}
