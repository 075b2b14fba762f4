/** Reading and deleting tracked flows over ctnetlink, so that a node needs no `conntrack` program. */
import {
  addressBytes,
  addressFromBytes,
  type Family,
  familyOf,
  type Protocol,
} from "../../../rules/model/mod.ts";
import {
  attribute,
  type Attributes,
  attributes,
  FAMILY_NUMBERS,
  hostUint32Bytes,
  type Message,
  nested,
  networkNumber,
} from "../../../rules/netlink/message.ts";
import { PROTOCOL_NUMBERS } from "../../../rules/nft/json.ts";
import type { Flow, FlowTest } from "../../../rules/nft/mod.ts";
import { sleep } from "../../async/mod.ts";
import { Errno, SystemError } from "../libc.ts";
import { netfilterHeader, NetlinkSocket } from "../netlink/socket.ts";

// From linux/netfilter/nfnetlink_conntrack.h.
const Request = { GET: 0x101, DELETE: 0x102 };
const Attr = { ORIGINAL: 1, REPLY: 2, STATUS: 3, ID: 12, ZONE: 18, FILTER: 25, STATUS_MASK: 26 };
const TupleAttr = { ADDRESSES: 1, TRANSPORT: 2 };
const Transport = { NUMBER: 1, SOURCE_PORT: 2, DESTINATION_PORT: 3 };
const ADDRESS_ATTRS = { ip: { source: 1, destination: 2 }, ip6: { source: 3, destination: 4 } };
const FILTER_ORIGINAL_FLAGS = 1;
const FILTER_BY_PROTOCOL = 1 << 3;
const SEEN_REPLY = 2;
/** How long a sweep may hold up the loop that commits rules. */
const SLICE_MS = 1;

interface End {
  readonly address: string;
  readonly port: number;
}

/** A connection as its first packet has it. */
export interface Tuple {
  readonly protocol: Protocol;
  readonly from: End;
  readonly to: End;
}

export interface TrackedFlow extends Flow {
  readonly source: string;
  /** The source, after any masquerade. */
  readonly seenAs: string;
}

/** Does one sweep at a time. */
export class Conntrack implements Disposable {
  readonly #reader = new NetlinkSocket("netfilter");
  readonly #asker = new NetlinkSocket("netfilter");

  /**
   * Streams the table, and returns how many flows went. Call after the commit: any sooner, and
   * the old rules would pin the flow again.
   */
  async deleteFlows(family: Family, protocol: Protocol, isStale: FlowTest): Promise<number> {
    const header = netfilterHeader(FAMILY_NUMBERS[family]);
    const ofProtocol = [
      // Of connections, only the unanswered can be stale. Linux 5.15 and later leave out the rest.
      ...protocol === "udp" ? [] : [
        attribute(Attr.STATUS, Uint8Array.of(0, 0, 0, 0)),
        attribute(Attr.STATUS_MASK, Uint8Array.of(0, 0, 0, SEEN_REPLY)),
      ],
      ...protocolFilter(protocol),
    ];
    let deleted = 0;
    let sliceEnd = performance.now() + SLICE_MS;
    for await (const messages of this.#reader.slowDump(Request.GET, header, ...ofProtocol)) {
      for (const { body } of messages) {
        const entry = attributes(body, 4);
        const flow = decodeFlow(entry, family, protocol);
        if (flow && isStale(flow) && this.#delete(header, entry)) deleted++;
        if (performance.now() < sliceEnd) continue;
        await sleep(0);
        sliceEnd = performance.now() + SLICE_MS;
      }
    }
    return deleted;
  }

  /** The port that a TCP client asked for, before it was translated to `server`. None after a reset. */
  originalPort(server: Deno.NetAddr, client: Deno.NetAddr): number | undefined {
    const family = familyOf(server.hostname);
    const [from, to] = [server, client].map(({ hostname, port }) => ({ address: hostname, port }));
    const reply = encodeTuple(Attr.REPLY, { protocol: "tcp", from, to });
    const header = netfilterHeader(FAMILY_NUMBERS[family]);
    const [entry] = unlessGone(() => this.#asker.request(Request.GET, header, reply)) ?? [];
    return entry && decodeFlow(attributes(entry.body, 4), family, "tcp")?.port;
  }

  find(tuple: Tuple): TrackedFlow | undefined {
    const [entry] = this.#askAbout(Request.GET, tuple);
    return entry && decodeTracked(entry.body, familyOf(tuple.to.address), tuple.protocol);
  }

  forget(tuple: Tuple): void {
    this.#askAbout(Request.DELETE, tuple);
  }

  async *list(family: Family, protocol: Protocol): AsyncGenerator<TrackedFlow[]> {
    const request = [netfilterHeader(FAMILY_NUMBERS[family]), ...protocolFilter(protocol)];
    for await (const messages of this.#reader.slowDump(Request.GET, ...request)) {
      yield messages.flatMap(({ body }) => decodeTracked(body, family, protocol) ?? []);
    }
  }

  [Symbol.dispose](): void {
    this.#reader[Symbol.dispose]();
    this.#asker[Symbol.dispose]();
  }

  #askAbout(request: number, tuple: Tuple): Message[] {
    const header = netfilterHeader(FAMILY_NUMBERS[familyOf(tuple.to.address)]);
    const original = encodeTuple(Attr.ORIGINAL, tuple);
    return unlessGone(() => this.#asker.request(request, header, original)) ?? [];
  }

  /** With the entry's id, so that a new flow between the same ports is spared. */
  #delete(header: Uint8Array, entry: Attributes): boolean {
    const identity = [Attr.ID, Attr.ZONE]
      .flatMap((type) => entry[type] ? [attribute(type, entry[type])] : []);
    const tuple = nested(Attr.ORIGINAL, entry[Attr.ORIGINAL]!);
    return !!unlessGone(() => this.#asker.request(Request.DELETE, header, tuple, ...identity));
  }
}

function protocolFilter(protocol: Protocol): Uint8Array[] {
  const number = attribute(Transport.NUMBER, Uint8Array.of(PROTOCOL_NUMBERS[protocol]));
  return [
    nested(Attr.ORIGINAL, nested(TupleAttr.TRANSPORT, number)),
    nested(Attr.FILTER, attribute(FILTER_ORIGINAL_FLAGS, hostUint32Bytes(FILTER_BY_PROTOCOL))),
  ];
}

function encodeTuple(direction: number, { protocol, from, to }: Tuple): Uint8Array {
  const { source, destination } = ADDRESS_ATTRS[familyOf(to.address)];
  const address = ({ address }: End): Uint8Array => Uint8Array.from(addressBytes(address));
  const port = ({ port }: End): Uint8Array => Uint8Array.of(port >> 8, port);
  return nested(
    direction,
    nested(
      TupleAttr.ADDRESSES,
      attribute(source, address(from)),
      attribute(destination, address(to)),
    ),
    nested(
      TupleAttr.TRANSPORT,
      attribute(Transport.NUMBER, Uint8Array.of(PROTOCOL_NUMBERS[protocol])),
      attribute(Transport.SOURCE_PORT, port(from)),
      attribute(Transport.DESTINATION_PORT, port(to)),
    ),
  );
}

function decodeTracked(
  body: Uint8Array,
  family: Family,
  protocol: Protocol,
): TrackedFlow | undefined {
  const entry = attributes(body, 4);
  const flow = decodeFlow(entry, family, protocol);
  const address = (direction: number, end: "source" | "destination"): string =>
    addressFromBytes(
      attributes(attributes(entry[direction])[TupleAttr.ADDRESSES])[ADDRESS_ATTRS[family][end]]!,
    );
  return flow &&
    {
      ...flow,
      source: address(Attr.ORIGINAL, "source"),
      seenAs: address(Attr.REPLY, "destination"),
    };
}

function unlessGone<Answer>(ask: () => Answer): Answer | undefined {
  try {
    return ask();
  } catch (error) {
    if (!(error instanceof SystemError && error.errno === Errno.ENOENT)) throw error;
  }
}

/** Undefined for another protocol's entry, which a kernel that ignores the filter would send. */
function decodeFlow(entry: Attributes, family: Family, protocol: Protocol): Flow | undefined {
  const [original, reply] = [attributes(entry[Attr.ORIGINAL]), attributes(entry[Attr.REPLY])];
  const transport = attributes(original[TupleAttr.TRANSPORT]);
  const address = attributes(original[TupleAttr.ADDRESSES])[ADDRESS_ATTRS[family].destination];
  const replyAddress = attributes(reply[TupleAttr.ADDRESSES])[ADDRESS_ATTRS[family].source];
  if (transport[Transport.NUMBER]?.[0] !== PROTOCOL_NUMBERS[protocol]) return undefined;
  return address && replyAddress && {
    id: networkNumber(entry[Attr.ID]),
    protocol,
    address: addressFromBytes(address),
    port: networkNumber(transport[Transport.DESTINATION_PORT]),
    replyAddress: addressFromBytes(replyAddress),
    replyPort: networkNumber(attributes(reply[TupleAttr.TRANSPORT])[Transport.SOURCE_PORT]),
    answered: (networkNumber(entry[Attr.STATUS]) & SEEN_REPLY) !== 0,
  };
}
