/** An edit's map elements, frontend by frontend. */
import { VERDICT_MAPS } from "./names.ts";
import { type Element, missingFrom } from "./parts.ts";
import type { Table } from "./table.ts";

export interface ElementChange {
  readonly key: string;
  readonly removed: Element[];
  readonly added: Element[];
}

export function statesOf(table: Table, change: ElementChange): { was: Element[]; now: Element[] } {
  const now = table.render(change.key)?.elements.filter(isInMap) ?? [];
  return { was: missingFrom(change.added, now).concat(change.removed), now };
}

export function changesOf(remove: readonly Element[], add: readonly Element[]): ElementChange[] {
  const byKey = new Map<string, ElementChange>();
  const of = ({ key }: Element): ElementChange =>
    byKey.get(key) ?? byKey.set(key, { key, removed: [], added: [] }).get(key)!;
  for (const each of remove) if (isInMap(each)) of(each).removed.push(each);
  for (const each of add) if (isInMap(each)) of(each).added.push(each);
  return [...byKey.values()];
}

export function isInMap({ value }: Element): boolean {
  return value !== undefined;
}

export function isVerdict({ set }: Element): boolean {
  return set === VERDICT_MAPS.address || set === VERDICT_MAPS.nodePort;
}
