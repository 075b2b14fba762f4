import type { KubernetesObject } from "@kubernetes/client-node";
import { LIST_METADATA, MAGIC_BYTES } from "../envelope.ts";
import { BodyError } from "../failure.ts";
import { JsonBody } from "../json.ts";
import { DELIMITED, type Message, Reader } from "../protobuf.ts";

const ENVELOPE_CONTENT = 2;
const LIST_METADATA_FIELD = 1;
const LIST_ITEMS_FIELD = 2;
const MAX_ITEM_BYTES = 16 * 1024 * 1024;

export interface ListMetadata {
  readonly resourceVersion: string;
  readonly continue?: string;
}

export interface ListParser {
  /** Keeps no reference to `bytes`. */
  push(bytes: Uint8Array): void;
  /** Throws unless the list is whole: a part of one would remove Services that exist. */
  end(): ListMetadata;
}

type OnItem = (item: KubernetesObject) => void;

export class JsonListParser implements ListParser {
  readonly #body = new JsonBody();

  constructor(private readonly onItem: OnItem) {}

  push(bytes: Uint8Array): void {
    this.#body.push(bytes);
  }

  end(): ListMetadata {
    const { metadata, items } = (this.#body.value ?? {}) as {
      metadata?: ListMetadata;
      items?: KubernetesObject[] | null;
    };
    if (!metadata?.resourceVersion || !(items === null || Array.isArray(items))) throw notWhole();
    for (const item of items ?? []) this.onItem(item);
    return metadata;
  }
}

/**
 * Hands over each item as it arrives, so that neither bytes nor API objects pile up. The answer is
 * four magic bytes and an envelope, one field of which holds the list's metadata and items.
 */
export class ProtobufListParser implements ListParser {
  readonly #reader = new Reader();
  #buffer = new Uint8Array();
  #filled = 0;
  /** Where the buffer starts in the answer, and where the next field does. */
  #base = 0;
  #next = MAGIC_BYTES;
  #listEnd?: number;
  #metadata?: Partial<ListMetadata>;

  constructor(private readonly item: Message, private readonly onItem: OnItem) {}

  push(bytes: Uint8Array): void {
    if (this.#filled + bytes.length > this.#buffer.length) {
      const larger = new Uint8Array((this.#filled + bytes.length) * 2);
      larger.set(this.#buffer);
      this.#buffer = larger;
    }
    this.#buffer.set(bytes, this.#filled);
    this.#filled += bytes.length;
    this.#reader.bytes = this.#buffer.subarray(0, this.#filled);
    try {
      while (this.#readField());
    } catch (error) {
      throw error instanceof RangeError ? notWhole() : error;
    }
    const used = Math.min(this.#next - this.#base, this.#filled);
    if (used) this.#buffer.copyWithin(0, used, this.#filled);
    this.#filled -= used;
    this.#base += used;
  }

  end(): ListMetadata {
    const whole = this.#listEnd !== undefined && this.#base >= this.#listEnd;
    if (!whole || !this.#metadata?.resourceVersion) throw notWhole();
    return this.#metadata as ListMetadata;
  }

  /** False if the next field has not arrived in full. */
  #readField(): boolean {
    const reader = this.#reader;
    if (this.#listEnd !== undefined && this.#next >= this.#listEnd) {
      this.#next = Infinity;
      return false;
    }
    reader.offset = this.#next - this.#base;
    const tag = reader.varint();
    const length = reader.varint();
    if (reader.offset > this.#filled) return false;
    if ((tag & 7) !== DELIMITED) throw notWhole();

    const end = reader.offset + length;
    if (this.#listEnd === undefined && tag >>> 3 === ENVELOPE_CONTENT) {
      this.#listEnd = this.#base + end;
      this.#next = this.#base + reader.offset;
      return true;
    }
    if (!(length <= MAX_ITEM_BYTES)) {
      throw new BodyError("A list holds an object that is over the limit of 16 MiB");
    }
    if (end > this.#filled) return false;
    const field = this.#listEnd === undefined ? undefined : tag >>> 3;
    if (field === LIST_METADATA_FIELD) this.#metadata = reader.message(LIST_METADATA, end);
    if (field === LIST_ITEMS_FIELD) this.onItem(reader.message(this.item, end));
    this.#next = this.#base + end;
    return true;
  }
}

function notWhole(): BodyError {
  return new BodyError("A list was cut off, or is not a Kubernetes list");
}
