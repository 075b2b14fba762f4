import { FAMILIES, type Family } from "../../rules/model/mod.ts";
import type { TableEdit } from "../../rules/nft/mod.ts";

/** Kernels before 6.2 let go of a chain's references some time after the commit. */
export const RETIREMENT_MS = 1000;

interface Retired {
  readonly family: Family;
  readonly kind: "chain" | "set";
  readonly name: string;
  readonly due: number;
}

/** Chains and sets that nothing uses any more, until they are deleted or used again. */
export class RetiredParts {
  readonly #parts = new Map<string, Retired>();

  get isEmpty(): boolean {
    return this.#parts.size === 0;
  }

  note({ family, writeChains, addSets, retireChains, retireSets }: TableEdit): void {
    const due = performance.now() + RETIREMENT_MS;
    const retire = (kind: Retired["kind"], name: string): unknown =>
      this.#parts.set(`${family} ${kind} ${name}`, { family, kind, name, due });
    for (const { name } of writeChains ?? []) this.#parts.delete(`${family} chain ${name}`);
    for (const { name } of addSets ?? []) this.#parts.delete(`${family} set ${name}`);
    for (const name of retireChains ?? []) retire("chain", name);
    for (const name of retireSets ?? []) retire("set", name);
  }

  clear(): void {
    this.#parts.clear();
  }

  /** The edits that delete those whose time has come. */
  takeDue(now: number): TableEdit[] {
    const due = [...this.#parts].filter(([, part]) => part.due <= now);
    for (const [key] of due) this.#parts.delete(key);
    return FAMILIES.map((family) => {
      const names = (kind: Retired["kind"]): string[] =>
        due.flatMap(([, part]) => part.family === family && part.kind === kind ? [part.name] : []);
      return { family, deleteSets: names("set"), deleteChains: names("chain") };
    });
  }
}
