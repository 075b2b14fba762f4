/** Converts between the table's settings and the nested fields of a KubeProxyConfiguration. */
import { excerpt } from "../files/excerpt.ts";
import { API_VERSION, isMapping, KIND, type Mapping } from "./config_file.ts";
import { badValue, Given, type Note, parseOrRefuse } from "./given.ts";
import { closest } from "./suggest.ts";
import type { Schema } from "./table/table.ts";

const MAX_UNKNOWN_REPORTED = 50;

export function readFields(schema: Schema, file: string, document: Mapping, notes: Note[]): Given {
  const byField = new Map(schema.all.flatMap((each) => each.field ? [[each.field, each]] : []));
  const sections = new Set(
    [...byField.keys()].flatMap((field) =>
      [...field.matchAll(/\./g)].map((dot) => field.slice(0, dot.index))
    ),
  );
  const known = [...byField.keys(), ...sections];
  const given = new Given();
  let unknown = 0;
  const readSection = (prefix: string, section: Mapping): void => {
    for (const [key, raw] of Object.entries(section)) {
      const name = prefix + key;
      const setting = byField.get(name);
      if (!setting && !sections.has(name)) {
        if (unknown++ < MAX_UNKNOWN_REPORTED) {
          notes.push(unknownField(file, prefix, excerpt(key), known));
        }
      } else if (raw === null || raw === "" && !setting?.emptyIsOff) continue;
      else if (setting) {
        given.set(setting, { file, name, value: parseOrRefuse(setting.type, raw, { file, name }) });
      } else if (isMapping(raw)) readSection(`${name}.`, raw);
      else throw badValue({ file, name }, raw, "Give its fields, indented on the lines below it");
    }
  };
  readSection("", document);
  if (unknown > MAX_UNKNOWN_REPORTED) {
    const message = `${file}: ${unknown - MAX_UNKNOWN_REPORTED} more unknown fields are ignored`;
    notes.push({ level: "warn", message });
  }
  return given;
}

function unknownField(file: string, prefix: string, key: string, known: readonly string[]): Note {
  const siblings = known.filter((name) => name === prefix + lastPart(name)).map(lastPart);
  const sibling = closest(key, siblings);
  // The field may instead be in the wrong section. Several sections may then have one of that name.
  const elsewhere = closest(key, known.map(lastPart));
  const meant = sibling && (sibling === elsewhere || !known.map(lastPart).includes(key))
    ? [prefix + sibling]
    : known.filter((name) => lastPart(name) === elsewhere);
  const hint = meant.length ? `. Did you mean ${meant.join(" or ")}?` : "";
  return { level: "warn", message: `${file}: unknown field ${prefix}${key} is ignored${hint}` };
}

function lastPart(field: string): string {
  return field.slice(field.lastIndexOf(".") + 1);
}

/** Builds a document that reads back as the same settings, with the defaults written out. */
export function writeFields(schema: Schema, given: Given): Record<string, unknown> {
  const document: Record<string, unknown> = { apiVersion: API_VERSION, kind: KIND };
  for (const setting of schema.effective) {
    const { field } = setting;
    if (!field) continue;
    let section = document;
    for (const part of field.split(".").slice(0, -1)) {
      section = (section[part] ??= {}) as Record<string, unknown>;
    }
    const value = given.value(setting);
    section[lastPart(field)] = setting.type.format?.(value) ?? value;
  }
  return document;
}
