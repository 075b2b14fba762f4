/** Parses a list as it arrives, so that neither its text nor its API objects pile up. */
import type { KubernetesObject } from "@kubernetes/client-node";
import { BodyError } from "./failure.ts";

const ITEMS = '"items":[';
/** No JSON string can hold this, since its quotes would be escaped. */
const SEAM = '},{"metadata":{';
const MAX_UNPARSED_CHARS = 128 * 1024 * 1024;

export interface ListMetadata {
  readonly resourceVersion: string;
  readonly continue?: string;
}

/**
 * Cuts the text where one item seems to end and the next to begin. A cut is right if what precedes
 * it parses, so text that is laid out in another way is merely parsed later, as a whole.
 */
export class ListParser {
  readonly #onItem: (item: KubernetesObject) => void;
  /** The text up to the first item, once it has been split off. */
  #head = "";
  #unparsed = "";
  /** Doubles with each wrong cut, which keeps the work linear. */
  #nextCutFrom = 0;

  constructor(onItem: (item: KubernetesObject) => void) {
    this.#onItem = onItem;
  }

  push(text: string): void {
    const seam = text.lastIndexOf(SEAM);
    const cut = this.#unparsed.length + seam + 1;
    this.#unparsed += text;
    if (seam >= 0 && cut >= this.#nextCutFrom) this.#parseUpTo(cut);
    if (this.#unparsed.length > MAX_UNPARSED_CHARS) {
      throw new BodyError("A list holds an object that is over the limit of 128 MiB");
    }
  }

  /** Throws unless the list is whole: a part of one would remove Services that exist. */
  end(): ListMetadata {
    const list = parseJson(this.#head + this.#unparsed) as
      | { metadata?: ListMetadata; items?: KubernetesObject[] | null }
      | undefined;
    const items = list?.items === null ? [] : list?.items;
    if (typeof list?.metadata?.resourceVersion !== "string" || !Array.isArray(items)) {
      throw new BodyError("A list was cut off, or is not a Kubernetes list");
    }
    for (const item of items) this.#onItem(item);
    return list.metadata;
  }

  #parseUpTo(cut: number): void {
    const text = this.#unparsed;
    const start = this.#head ? 0 : text.indexOf(ITEMS) + ITEMS.length;
    const items = parseJson(`[${text.slice(start, cut)}]`) as KubernetesObject[] | undefined;
    this.#nextCutFrom = items ? 0 : cut * 2;
    if (!items) return;
    this.#head ||= text.slice(0, start);
    this.#unparsed = text.slice(cut + 1);
    for (const item of items) this.#onItem(item);
  }
}

export function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}
