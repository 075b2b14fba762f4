/** A watch's answer as events: lines of JSON, or frames of protobuf. */
import type { KubernetesObject } from "@kubernetes/client-node";
import { MAGIC_BYTES, STATUS } from "../envelope.ts";
import { BodyError } from "../failure.ts";
import { parseJson } from "../json.ts";
import { type Message, message, Reader } from "../protobuf.ts";

/** Ten times the largest object that etcd stores by default. Of protobuf, as many bytes. */
export const MAX_EVENT_CHARS = 16 * 1024 * 1024;

const LENGTH_BYTES = 4;
const WRAPPED = message({ 1: ["raw", "bytes"] });
const EVENT = message({ 1: ["type", "string"], 2: ["object", WRAPPED] });
const ENVELOPE = message({ 2: ["raw", "bytes"] });

export type OnEvent = (type: string, object: KubernetesObject) => void;

/** Takes the answer as it arrives, and keeps no reference to `bytes`. */
export type EventParser = (bytes: Uint8Array) => void;

export function jsonEvents(what: string, onEvent: OnEvent): EventParser {
  const decoder = new TextDecoder();
  let partial = "";

  function extend(text: string): string {
    if (partial.length + text.length > MAX_EVENT_CHARS) throw tooLarge(what);
    return partial + text;
  }

  return (bytes) => {
    const text = decoder.decode(bytes, { stream: true });
    let start = 0;
    for (let end; (end = text.indexOf("\n", start)) >= 0; start = end + 1) {
      const line = extend(text.slice(start, end));
      const event = parseJson(line) as { type?: string; object?: KubernetesObject } | undefined;
      if (event?.type && event.object) onEvent(event.type, event.object);
      else if (line.trim()) throw noEvent(what);
      partial = "";
    }
    partial = extend(text.slice(start));
  };
}

/** Each frame is its length and an event, whose object is in an envelope as a list is. */
export function protobufEvents(what: string, item: Message, onEvent: OnEvent): EventParser {
  const reader = new Reader();
  const header = new Uint8Array(LENGTH_BYTES);
  /** What is being filled: the header, or a frame that did not come in one piece. */
  let partial = header;
  let filled = 0;

  function decode(frame: Uint8Array): Parameters<OnEvent> {
    try {
      const { type, object } = reader.whole(frame, EVENT) as { type?: string; object?: Raw };
      const { raw } = (object?.raw ? reader.whole(object.raw, ENVELOPE, MAGIC_BYTES) : {}) as Raw;
      if (type && raw) return [type, reader.whole(raw, type === "ERROR" ? STATUS : item)];
    } catch (error) {
      if (!(error instanceof RangeError)) throw error;
    }
    throw noEvent(what);
  }

  return (bytes) => {
    for (let at = 0; at < bytes.length;) {
      const piece = bytes.subarray(at, at + partial.length - filled);
      partial.set(piece, filled);
      at += piece.length;
      if ((filled += piece.length) < partial.length) return;
      filled = 0;
      let frame: Uint8Array = partial;
      if (partial === header) {
        const length = header.reduce((sum, byte) => sum * 256 + byte);
        if (length > MAX_EVENT_CHARS) throw tooLarge(what);
        if (at + length > bytes.length) {
          partial = new Uint8Array(length);
          continue;
        }
        frame = bytes.subarray(at, at += length);
      }
      partial = header;
      onEvent(...decode(frame));
    }
  };
}

interface Raw {
  readonly raw?: Uint8Array;
}

function tooLarge(what: string): BodyError {
  return new BodyError(`Cannot ${what}: an event is over the limit of 16 MiB`);
}

function noEvent(what: string): BodyError {
  return new BodyError(`Cannot ${what}: a part of the answer is not an event`);
}
