/** Encodes a transaction as one netlink batch, which the kernel applies whole or not at all. */
import { familyOf } from "../../model/mod.ts";
import { MessageBuilder } from "../../netlink/builder.ts";
import { Mode } from "../../netlink/message.ts";
import * as nft from "../json.ts";
import { compileRule } from "./compile.ts";
import {
  Batch,
  ChainAttr,
  Delete,
  ElementsAttr,
  HookAttr,
  HOOKS,
  New,
  RuleAttr,
  SetAttr,
  TABLE_FAMILY_NUMBERS,
  TABLE_NAME,
  TableAttr,
  Verdict,
} from "./constants.ts";
import { DATATYPES } from "./datatypes.ts";
import { writeElement, writeInlineElement } from "./elements.ts";
import { type Expression, writeExpression } from "./expressions.ts";
import { inlineLayout, layoutOf, type SetLayout, writeLayout } from "./sets.ts";
import { commentNote } from "./userdata.ts";

const NFTABLES_SUBSYSTEM = 10;
const LIST_ITEM = 1;
/** The name of an anonymous map. The kernel replaces `%d` with an unused number. */
const ANONYMOUS_MAP = "__map%d";
/** An attribute's length has 16 bits. This limit leaves space for one more element. */
const FULL_LIST_BYTES = 60_000;

/**
 * All messages of the nth command have the sequence number n, so an error identifies its command. A
 * dry run omits the end of the batch, which makes the kernel try it and then roll it back.
 */
export function encodeBatch(
  commands: readonly nft.Command[],
  dryRun = false,
): Uint8Array<ArrayBuffer> {
  return new BatchWriter(commands).write(dryRun);
}

class BatchWriter {
  readonly #out = new MessageBuilder();
  #sequence = 0;
  #lastSetId = 0;
  #updatedSets?: ReadonlySet<string>;

  constructor(private readonly commands: readonly nft.Command[]) {}

  write(dryRun: boolean): Uint8Array<ArrayBuffer> {
    this.#out.message(Batch.BEGIN, 0, 0, NFTABLES_SUBSYSTEM);
    for (const command of this.commands) {
      this.#sequence++;
      if ("add" in command) this.#add(command.add);
      else if ("delete" in command) this.#delete(command.delete);
      else this.#flush(command.flush);
    }
    if (!dryRun) this.#out.message(Batch.END, 0, 0, NFTABLES_SUBSYSTEM);
    return this.#out.bytes();
  }

  #add(object: nft.Added): void {
    if ("element" in object) return this.#elements(New.ELEMENTS, object.element);
    if ("rule" in object) return this.#addRule(object.rule);
    if ("chain" in object) return this.#addChain(object.chain);
    if ("table" in object) {
      // Setting the flags to zero clears `dormant`.
      this.#begin(New.TABLE, { ...object.table, table: object.table.name });
      return this.#out.number(TableAttr.FLAGS, 0);
    }
    const set = "set" in object ? object.set : object.map;
    this.#updatedSets ??= updatedSets(this.commands);
    this.#addSet(set, layoutOf(set, this.#updatedSets.has(qualified(set, `@${set.name}`))));
  }

  #delete(object: nft.Deleted): void {
    if ("element" in object) return this.#elements(Delete.ELEMENTS, object.element);
    if ("chain" in object) this.#beginNamed(Delete.CHAIN, ChainAttr.NAME, object.chain);
    else if ("set" in object) this.#beginNamed(Delete.SET, SetAttr.NAME, object.set);
    else if ("rule" in object) {
      this.#beginNamed(Delete.RULE, RuleAttr.CHAIN, { ...object.rule, name: object.rule.chain });
      this.#out.number(RuleAttr.HANDLE, object.rule.handle, 8);
    } else this.#begin(Delete.TABLE, { ...object.table, table: object.table.name });
  }

  /** A message that deletes rules or elements and names none deletes them all. */
  #flush(object: nft.Flushed): void {
    if ("chain" in object) this.#beginNamed(Delete.RULE, RuleAttr.CHAIN, object.chain);
    else this.#beginNamed(Delete.ELEMENTS, ElementsAttr.SET, object.set);
  }

  #addChain(chain: nft.Named | nft.BaseChain): void {
    const out = this.#out;
    this.#beginNamed(New.CHAIN, ChainAttr.NAME, chain, Mode.CREATE);
    if (!("hook" in chain)) return;
    out.text(ChainAttr.TYPE, chain.type);
    out.number(ChainAttr.POLICY, Verdict[chain.policy]);
    const hook = out.beginNest(ChainAttr.HOOK);
    out.number(HookAttr.NUMBER, chain.hook === "ingress" ? 0 : HOOKS.indexOf(chain.hook));
    out.number(HookAttr.PRIORITY, chain.prio);
    if (chain.dev) out.text(HookAttr.DEVICE, chain.dev);
    out.end(hook);
  }

  #addRule(rule: nft.AddedRule): void {
    const out = this.#out;
    const expressions = compileRule(rule.family, rule.expr)
      .map((each) => each.inline ? this.#withInlineMap(rule, each, each.inline) : each);
    this.#begin(New.RULE, rule, Mode.CREATE | Mode.APPEND);
    out.text(RuleAttr.CHAIN, rule.chain);
    const list = out.beginNest(RuleAttr.EXPRESSIONS);
    for (const expression of expressions) writeExpression(out, LIST_ITEM, expression);
    out.end(list);
    out.raw(RuleAttr.USERDATA, commentNote(rule.comment));
  }

  /** Adds a rule's anonymous map. The kernel has not named it yet, so the lookup uses its id. */
  #withInlineMap(place: nft.InTable, lookup: Expression, values: readonly string[]): Expression {
    const map = { family: place.family, table: place.table, name: ANONYMOUS_MAP };
    const type = DATATYPES[nft.addressType(familyOf(values[0]))];
    const setId = this.#addSet(map, inlineLayout(type, values.length));
    const write = (i: number): void => writeInlineElement(this.#out, i, values[i]);
    this.#list(New.ELEMENTS, map, values.length, write, setId);
    return { ...lookup, set: ANONYMOUS_MAP, setId } as Expression;
  }

  #addSet(set: nft.Named, layout: SetLayout): number {
    this.#beginNamed(New.SET, SetAttr.NAME, set, Mode.CREATE);
    writeLayout(this.#out, layout, ++this.#lastSetId);
    return this.#lastSetId;
  }

  #elements(type: number, set: nft.Elements): void {
    this.#list(type, set, set.elem.length, (i) => writeElement(this.#out, set.elem[i]));
  }

  /** Writes no message for an empty list, since a delete with no elements would flush the set. */
  #list(
    type: number,
    set: nft.Named,
    count: number,
    write: (index: number) => void,
    setId?: number,
  ): void {
    const out = this.#out;
    for (let i = 0; i < count;) {
      this.#beginNamed(type, ElementsAttr.SET, set, type === New.ELEMENTS ? Mode.CREATE : 0);
      if (setId) out.number(ElementsAttr.SET_ID, setId);
      const list = out.beginNest(ElementsAttr.LIST);
      for (let number = 1; i < count && out.length - list < FULL_LIST_BYTES; number++) {
        const element = out.beginNest(number);
        write(i++);
        out.end(element);
      }
      out.end(list);
    }
  }

  #beginNamed(type: number, nameAttr: number, named: nft.Named, mode = 0): void {
    this.#begin(type, named, mode);
    this.#out.text(nameAttr, named.name);
  }

  #begin(type: number, { family, table }: nft.InTable, mode = 0): void {
    this.#out.message(type, mode, this.#sequence, TABLE_FAMILY_NUMBERS[family] << 24);
    this.#out.text(TABLE_NAME, table);
  }
}

/**
 * Returns the sets that the rules update. nft 1.0.6's JSON has no `dynamic` flag, and nft infers it
 * in the same way.
 */
function updatedSets(commands: readonly nft.Command[]): Set<string> {
  const rules = commands.flatMap((each) =>
    "add" in each && "rule" in each.add ? each.add.rule : []
  );
  return new Set(
    rules.flatMap((rule) =>
      rule.expr.flatMap((each) => "set" in each ? qualified(rule, each.set.set) : [])
    ),
  );
}

function qualified({ family, table }: nft.InTable, set: nft.SetName): string {
  return `${family} ${table} ${set}`;
}
