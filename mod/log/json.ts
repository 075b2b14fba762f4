/** JSON for other programs, in which the key for a fix is `mend`. In the source it is `fix`. */

export function toJson(value: unknown, indent?: number): string {
  return JSON.stringify(value, (_, each) => withJsonKeys(each), indent);
}

export function fromJson(text: string): unknown {
  return JSON.parse(text, (_, each) => withKeyRenamed(each, "mend", "fix"));
}

export function withJsonKeys<Value>(value: Value): Value {
  return withKeyRenamed(value, "fix", "mend");
}

function withKeyRenamed<Value>(value: Value, from: string, to: string): Value {
  if (!(value instanceof Object && from in value)) return value;
  const entries = Object.entries(value).map(([key, each]) => [key === from ? to : key, each]);
  return Object.fromEntries(entries);
}
