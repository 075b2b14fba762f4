/** Generates the tables of docs/reference/configuration.md. Run this file to update them. */
import { IGNORED_SETTINGS } from "../../mod/config/table/ignored.ts";
import { describeDefault, flagUsage } from "../../mod/config/table/setting.ts";
import { SCHEMA } from "../../mod/features.ts";

export const PAGE = new URL("../../docs/reference/configuration.md", import.meta.url);
const MARK = "<!-- From here on, written by: deno run -A tests/config/reference.ts -->";

const code = (text) => text ? `\`${text}\`` : "";
const row = (cells) => `| ${cells.join(" | ")} |`;

function table(title, header, rows) {
  return [`### ${title}\n`, row(header), row(header.map(() => "---")), ...rows.map(row)].join("\n");
}

const names = (setting) => [code(setting.flag && flagUsage(setting)), code(setting.field)];

function topic(title, settings) {
  const rows = Object.values(settings).map((each) => [
    ...names(each),
    each.defaultText ?? code(each.default === false ? "false" : describeDefault(each)),
    each.help,
  ]);
  return table(title, ["Flag", "Field", "Default", "Meaning"], rows);
}

function ignored() {
  const items = [...Map.groupBy(IGNORED_SETTINGS, ({ help }) => help)].map(([why, settings]) => {
    const listed = settings.map(({ flag, field }) =>
      flag && field ? `${code(`--${flag}`)} (${code(field)})` : code(field ?? `--${flag}`)
    );
    return `- **${why}** ${listed.join(", ")}`;
  });
  return ["### Accepted with no effect\n", ...items].join("\n");
}

export function withFreshTables(page) {
  return [
    page.split(MARK)[0] + MARK,
    ...SCHEMA.subjects.map(({ title, table }) => topic(title, table)),
    ignored(),
  ].join("\n\n") + "\n";
}

if (import.meta.main) {
  Deno.writeTextFileSync(PAGE, withFreshTables(Deno.readTextFileSync(PAGE)));
  await new Deno.Command(Deno.execPath(), { args: ["fmt", PAGE.pathname] }).output();
}
