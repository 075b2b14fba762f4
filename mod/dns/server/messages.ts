/** Decodes queries and encodes replies. dns-packet does the records, and this file the message. */
import { Buffer } from "node:buffer";
import library from "dns-packet";
import {
  type Answer,
  Flag,
  type Header,
  HEADER_BYTES,
  headerBytes,
  Rcode,
  type ResourceRecord,
  TTL_SECONDS,
} from "../../../rules/dns/mod.ts";
import { attempt } from "../../async/mod.ts";

export type Transport = "udp" | "tcp";

/** This is the limit on a query, and on a reply over UDP however much the client accepts. */
export const MAX_UDP_BYTES = 4096;
export const MAX_TCP_BYTES = 65_535;
const PLAIN_UDP_BYTES = 512;
/** An OPT record with no options. */
const OPT_BYTES = 11;
const POINTER = 0xc000;
const MAX_POINTER_OFFSET = 0x3fff;
const DNSSEC_OK = 0x8000;

interface Question {
  readonly name: string;
  readonly type: string;
  readonly class: string;
}

interface Opt {
  readonly type: "OPT";
  readonly udpPayloadSize: number;
  readonly ednsVersion: number;
  readonly flags: number;
}

/** The part of dns-packet that is used. A codec leaves the length that it handled in `bytes`. */
const dnsPacket = library as {
  decode(message: Buffer): { answers: ResourceRecord[] };
  encode(message: object): Buffer;
  question: { decode: { (from: Buffer, at: number): Question; bytes: number } };
  answer: {
    decode: { (from: Buffer, at: number): Opt | { type: string }; bytes: number };
    encode: { (record: object, to?: Buffer, at?: number): Buffer; bytes: number };
  };
};

export interface Query {
  readonly header: Header;
  /** The name is in lower case. This is absent if the message has no readable question. */
  readonly question?: Question;
  /** The question as it was sent, so that the reply has the client's own letter case. */
  readonly questionBytes: Uint8Array;
  readonly edns?: Opt;
  /** The response code that the query gets, if it cannot be answered. */
  readonly fault?: number;
}

export interface Reply extends Partial<Pick<Answer, "answers" | "authorities" | "additionals">> {
  readonly rcode: number;
  readonly flags?: number;
}

/** One record more than the largest message fits, since a record is measured by writing it. */
const scratch = Buffer.alloc(MAX_TCP_BYTES + 1024);
let lastSoa: { readonly record: ResourceRecord; readonly bytes: Uint8Array } | undefined;

export function decodeQuery(message: Uint8Array, header: Header): Query {
  const unread = (fault: number): Query => ({ header, questionBytes: new Uint8Array(), fault });
  if (header.flags & Flag.OPCODE) return unread(Rcode.NOTIMP);
  const [questions, answers, authorities, additionals] = header.counts;
  // A query has at most an SOA record, for a zone transfer, and then OPT and TSIG.
  if (questions !== 1 || answers || authorities > 1 || additionals > 2) {
    return unread(Rcode.FORMERR);
  }
  try {
    const bytes = asBuffer(message);
    const question = dnsPacket.question.decode(bytes, HEADER_BYTES);
    let at = HEADER_BYTES + dnsPacket.question.decode.bytes;
    const questionBytes = message.subarray(HEADER_BYTES, at);
    let edns: Opt | undefined;
    for (let i = 0; i < authorities + additionals; i++) {
      const record = dnsPacket.answer.decode(bytes, at);
      at += dnsPacket.answer.decode.bytes;
      if (record.type === "OPT" && edns || !(at <= message.length)) return unread(Rcode.FORMERR);
      if (record.type === "OPT") edns = record as Opt;
    }
    return {
      header,
      question: { ...question, name: question.name.toLowerCase() },
      questionBytes,
      edns,
      fault: edns?.ednsVersion
        ? Rcode.BADVERS
        : question.class !== "IN"
        ? Rcode.REFUSED
        : undefined,
    };
  } catch {
    return unread(Rcode.FORMERR);
  }
}

/** Leaves out what does not fit. If that is more than the additional records, it sets TC. */
export function encodeReply(query: Query, reply: Reply, transport: Transport): Uint8Array {
  const { header, question, questionBytes, edns } = query;
  const { rcode, answers = [], authorities = [], additionals = [] } = reply;
  const udpBytes = Math.min(MAX_UDP_BYTES, Math.max(PLAIN_UDP_BYTES, edns?.udpPayloadSize ?? 0));
  const room = (transport === "udp" ? udpBytes : MAX_TCP_BYTES) - (edns ? OPT_BYTES : 0);
  scratch.set(questionBytes, HEADER_BYTES);
  const out = new RecordWriter(HEADER_BYTES + questionBytes.length, room, question?.name);

  const counts = [question ? 1 : 0, out.write(answers), out.write(authorities), 0] as const;
  const isTruncated = counts[1] < answers.length || counts[2] < authorities.length;
  const essentialBytes = out.length;
  // A client would take part of a host's addresses for all of them (RFC 2181, section 9).
  const hasAdditionals = !isTruncated && out.write(additionals) === additionals.length;
  let length = hasAdditionals ? out.length : essentialBytes;
  if (edns) {
    const opt = { type: "OPT", name: ".", udpPayloadSize: MAX_UDP_BYTES };
    const fields = { extendedRcode: rcode >> 4, flags: edns.flags & DNSSEC_OK };
    dnsPacket.answer.encode({ ...opt, ...fields }, scratch, length);
    length += OPT_BYTES;
  }
  const echoed = header.flags & (Flag.OPCODE | Flag.RECURSION_DESIRED | Flag.CHECKING_DISABLED);
  scratch.set(headerBytes({
    id: header.id,
    flags: Flag.RESPONSE | Flag.RECURSION_AVAILABLE | echoed | (reply.flags ?? 0) |
      (isTruncated ? Flag.TRUNCATED : 0) | rcode & Flag.RCODE,
    counts: [
      counts[0],
      counts[1],
      counts[2],
      (hasAdditionals ? additionals.length : 0) + (edns ? 1 : 0),
    ],
  }));
  return new Uint8Array(scratch.subarray(0, length));
}

/**
 * Compresses the records' names, which dns-packet does not. Without that, 512 bytes would hold a
 * third as many addresses, and musl before 1.2.4 cannot ask again over TCP.
 */
class RecordWriter {
  /** Where each name that is already in the message begins. */
  readonly #offsets = new Map<string | undefined, number>();

  constructor(public length: number, private readonly room: number, asked?: string) {
    this.#offsets.set(asked, HEADER_BYTES);
  }

  /** Returns how many of the records fitted. */
  write(records: readonly ResourceRecord[]): number {
    const misfit = records.findIndex((each) => !this.#add(each));
    return misfit < 0 ? records.length : misfit;
  }

  #add(record: ResourceRecord): boolean {
    const { name, type, data } = record;
    if (type === "SOA") return this.#addBytes(encodedSoa(record));
    const [start, known] = [this.length, this.#offsets.get(name)];
    // The root's name takes one byte and a pointer two, so the pointer can be written over it.
    const at = known ? start + 1 : start;
    dnsPacket.answer.encode(
      { name: known ? "." : name, type, ttl: TTL_SECONDS, data },
      scratch,
      at,
    );
    const end = at + dnsPacket.answer.encode.bytes;
    if (end > this.room) return false;
    if (known) scratch.writeUInt16BE(POINTER | known, start);
    const target = type === "SRV" ? data.target : type === "CNAME" ? data : undefined;
    if (target && end <= MAX_POINTER_OFFSET) {
      // The target ends the record, and has a length byte before it and the root after it.
      this.#offsets.set(target, end - Buffer.byteLength(target) - 2);
    }
    this.length = end;
    return true;
  }

  #addBytes(bytes: Uint8Array): boolean {
    if (this.length + bytes.length > this.room) return false;
    scratch.set(bytes, this.length);
    this.length += bytes.length;
    return true;
  }
}

/** Most answers are negative, because of search lists, and encoding this took half of their time. */
function encodedSoa(record: ResourceRecord): Uint8Array {
  if (lastSoa?.record !== record) {
    lastSoa = { record, bytes: dnsPacket.answer.encode({ ...record, ttl: TTL_SECONDS }) };
  }
  return lastSoa.bytes;
}

export function encodeQuery(name: string, type: string): Uint8Array {
  return dnsPacket.encode({
    flags: Flag.RECURSION_DESIRED,
    questions: [{ name, type }],
    additionals: [{ type: "OPT", name: ".", udpPayloadSize: MAX_UDP_BYTES }],
  });
}

/** Returns the addresses and aliases in a resolver's reply, or none if it cannot be read. */
export function addressesIn(reply: Uint8Array, type: string): ResourceRecord[] {
  const { answers = [] } = attempt(() => dnsPacket.decode(asBuffer(reply))) ?? {};
  return answers.filter((each) => each.type === type || each.type === "CNAME");
}

function asBuffer(bytes: Uint8Array): Buffer {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
}
