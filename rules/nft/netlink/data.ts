/** `struct nft_data`: a constant or a verdict, in an expression or in a set's element. */
import type { MessageBuilder } from "../../netlink/builder.ts";
import { attributes, networkNumber, text } from "../../netlink/message.ts";
import type * as nft from "../json.ts";
import { Verdict } from "./constants.ts";

export interface VerdictData {
  readonly code: number;
  readonly chain?: string;
}

export type Data = readonly number[] | VerdictData;

export const DataAttr = { VALUE: 1, VERDICT: 2 };
const VerdictAttr = { CODE: 1, CHAIN: 2 };
const VERBS = new Map(Object.entries(Verdict).map(([verb, code]) => [code, verb]));

export function verdictData(verdict: nft.Verdict): VerdictData {
  if ("goto" in verdict) return { code: Verdict.goto, chain: verdict.goto.target };
  if ("jump" in verdict) return { code: Verdict.jump, chain: verdict.jump.target };
  return { code: "drop" in verdict ? Verdict.drop : Verdict.accept };
}

/** Formats a verdict as nft does: `drop`, `goto refuse`. */
export function verdictText({ code, chain }: VerdictData): string {
  const verb = VERBS.get(code) ?? "other";
  return chain ? `${verb} ${chain}` : verb;
}

export function writeData(out: MessageBuilder, type: number, data: Data): void {
  const nest = out.beginNest(type);
  if ("code" in data) {
    const verdict = out.beginNest(DataAttr.VERDICT);
    out.number(VerdictAttr.CODE, data.code);
    if (data.chain) out.text(VerdictAttr.CHAIN, data.chain);
    out.end(verdict);
  } else out.raw(DataAttr.VALUE, data);
  out.end(nest);
}

export function readData(bytes: Uint8Array | undefined): Data {
  const [, value = [], verdict] = attributes(bytes);
  if (!verdict) return [...value];
  const [, code, chain] = attributes(verdict);
  return { code: networkNumber(code) | 0, chain: chain && text(chain) };
}
