/**
 * The values that the operator gave. Each records its flag or field, so that an error can name it.
 */
import { excerpt } from "../files/excerpt.ts";
import { OperatorError } from "../log/mod.ts";
import type { Setting } from "./table/setting.ts";
import type { ValueType } from "./value_types.ts";

export interface Note {
  readonly level: "info" | "warn";
  readonly message: string;
}

export interface GivenValue {
  readonly value: unknown;
  /** The flag with its dashes, or the field's path. */
  readonly name: string;
  /** The configuration file. Absent for a flag. */
  readonly file?: string;
}

export type Place = Omit<GivenValue, "value">;

export class Given extends Map<Setting, GivenValue> {
  /** The value that was given, or else the default. */
  value<T>(setting: Setting<T>): T {
    const given = this.get(setting);
    return given ? given.value as T : setting.default;
  }

  isFlag(setting: Setting): boolean {
    return this.has(setting) && this.get(setting)?.file === undefined;
  }

  place(setting: Setting): Place {
    return this.get(setting) ?? { name: setting.field ?? `--${setting.flag}` };
  }
}

export function badValue({ name, file }: Place, raw: unknown, fix: string): OperatorError {
  const shown = excerpt(JSON.stringify(raw) ?? "");
  return new OperatorError(`${file ? `${file}: ` : ""}${name} cannot be ${shown}`, {
    fix,
    exitStatus: 2,
  });
}

export function parseOrRefuse<T>(type: ValueType<T>, raw: unknown, place: Place): T {
  const value = type.parse(raw);
  if (value === undefined) throw badValue(place, raw, `Give ${type.expected}`);
  return value;
}
