/** A netlink socket: requests, dumps and notifications. */
import {
  decodeMessages,
  encodeMessage,
  hostUint32,
  hostUint32Bytes,
  type Message,
} from "../../../rules/netlink/message.ts";
import { checked, Errno, errno, lastError, libc, SystemError } from "../libc.ts";
import {
  attachFilter,
  Bpf,
  CLOEXEC,
  DISCARD,
  growQueue,
  type Instruction,
  KEEP,
  MSG_DONTWAIT,
  setOption,
  SOCK_RAW,
} from "../sockets/options.ts";

const AF_NETLINK = 16;
const PROTOCOLS = { route: 0, netfilter: 12 };
const POLLIN = 1;
const SOL_NETLINK = 270;
const Membership = { ADD: 1, DROP: 2 };
const Flag = { REQUEST: 1, ACK: 4, DUMP_INTERRUPTED: 0x10, DUMP: 0x300 };
const SENDER_OFFSET = 12;
const Type = { ERROR: 2, DONE: 3 };
/** The most that the kernel puts in one datagram of a dump. */
const BUFFER_BYTES = 32_768;
/** Well within the send queue that a socket starts with. */
const SMALL_SEND_BYTES = 65_536;
/** Notifications may come faster than they are read. */
const LONGEST_DRAIN_MS = 100;

/** What was being dumped changed meanwhile, so the dump may have gaps. */
export class DumpInterrupted extends Error {}

export class NetlinkSocket implements Disposable {
  readonly #fd: number;
  readonly #buffer = new Uint8Array(BUFFER_BYTES);
  #bell?: number;

  /** `groups` is a bit mask of the multicast groups to hear. */
  constructor(protocol: keyof typeof PROTOCOLS, groups = 0) {
    const fd = libc().socket(AF_NETLINK, SOCK_RAW | CLOEXEC, PROTOCOLS[protocol]);
    this.#fd = checked(fd, "Cannot open a netlink socket");
    if (libc().bind(this.#fd, socketAddress(groups), 12) < 0) {
      const error = lastError("Cannot listen to the kernel");
      this[Symbol.dispose]();
      throw error;
    }
  }

  /** The sender that notifications name for this socket's requests. */
  get portId(): number {
    const address = socketAddress(0);
    checked(libc().getsockname(this.#fd, address, Uint32Array.of(12)), "Cannot name a socket");
    return address[1];
  }

  /** Read it to the end before the socket's next use. */
  *dump(type: number, ...parts: Uint8Array[]): Generator<Message> {
    let interrupted = false;
    for (const message of this.#exchange(type, Flag.DUMP, parts)) {
      interrupted ||= (message.flags & Flag.DUMP_INTERRUPTED) !== 0;
      yield message;
    }
    if (interrupted) throw new DumpInterrupted("The kernel's state changed while it was read");
  }

  /** A dump read on another thread, for one where the kernel searches long for each answer. */
  async *slowDump(type: number, ...parts: Uint8Array[]): AsyncGenerator<Message[]> {
    const request = encodeMessage(type, Flag.REQUEST | Flag.DUMP, parts);
    let length = await libc().sendAsync(this.#fd, request, BigInt(request.length), 0);
    while (length >= 0) {
      length = await libc().recvAsync(this.#fd, this.#buffer, BigInt(BUFFER_BYTES), 0);
      if (length < 0) break;
      const { messages, last } = this.#answers(length);
      yield messages;
      if (last) return;
    }
    // The reason is in another thread's errno.
    throw new Error("Cannot read a dump from the kernel");
  }

  /** A copy of each answer. Throws a SystemError if the kernel refuses. */
  request(type: number, ...parts: Uint8Array[]): Message[] {
    const answers = this.#exchange(type, Flag.ACK, parts);
    return Array.from(answers, (each) => ({ ...each, body: each.body.slice() }));
  }

  /** Throws a SystemError if the kernel refuses. */
  change(type: number, mode: number, ...parts: Uint8Array[]): void {
    Array.from(this.#exchange(type, Flag.ACK | mode, parts));
  }

  growQueue(bytes: number): void {
    growQueue(this.#fd, bytes);
  }

  /** Sends requests that are encoded already. */
  send(bytes: Uint8Array<ArrayBuffer>): void {
    checked(libc().send(this.#fd, bytes, BigInt(bytes.length), 0), "Cannot ask the kernel");
  }

  /** As `send`, on another thread. */
  async sendAside(bytes: Uint8Array<ArrayBuffer>): Promise<void> {
    if (bytes.length > SMALL_SEND_BYTES) growQueue(this.#fd, bytes.length, "SNDBUF");
    // The kernel has seen none of it, and the reason is in the other thread's errno.
    if (await libc().sendAsync(this.#fd, bytes, BigInt(bytes.length), 0) < 0) this.send(bytes);
  }

  /** `group` is a number, where the constructor takes a mask. */
  setMembership(group: number, isMember: boolean): void {
    if (setOption(this.#fd, SOL_NETLINK, isMember ? Membership.ADD : Membership.DROP, group)) {
      return;
    }
    throw lastError("Cannot listen to the kernel");
  }

  /** Has the kernel discard the notifications that this other socket's requests cause. */
  ignoreSender(portId: number): void {
    const inNetworkOrder = new DataView(hostUint32Bytes(portId).buffer).getUint32(0);
    const isSender: Instruction = [Bpf.IF_EQUAL, inNetworkOrder, 0, 1];
    attachFilter(this.#fd, [[Bpf.LOAD_WORD, SENDER_OFFSET], isSender, DISCARD, KEEP]);
  }

  /** Yields whenever notifications wait, or on `wake`, and costs nothing in between. */
  async *wakeUps(signal: AbortSignal): AsyncGenerator<void> {
    const bell = this.#bell = checked(libc().eventfd(0, CLOEXEC), "Cannot make an eventfd");
    const wake = (): void => this.wake();
    signal.addEventListener("abort", wake);
    try {
      const watched = Int32Array.of(this.#fd, POLLIN, bell, POLLIN);
      while (!signal.aborted) {
        if (await libc().poll(watched, 2n, -1) <= 0 || signal.aborted) continue;
        const hasRung = watched[3] >> 16 !== 0;
        if (hasRung) libc().eventfd_read(bell, new BigUint64Array(1));
        yield;
      }
    } finally {
      signal.removeEventListener("abort", wake);
      this.#bell = undefined;
      libc().close(bell);
    }
  }

  wake(): void {
    if (this.#bell !== undefined) libc().eventfd_write(this.#bell, 1n);
  }

  /**
   * Reads the notifications that wait, or in a flood leaves some for the next call. False if the
   * queue overflowed, and some were lost.
   */
  drain(visit: (message: Message) => void = () => {}): boolean {
    let complete = true;
    for (const end = performance.now() + LONGEST_DRAIN_MS; performance.now() < end;) {
      const length = libc().recv(this.#fd, this.#buffer, BigInt(BUFFER_BYTES), MSG_DONTWAIT);
      if (length >= 0) {
        for (const message of decodeMessages(this.#buffer.subarray(0, length))) visit(message);
      } else if (errno() === Errno.ENOBUFS) complete = false;
      else break;
    }
    return complete;
  }

  /** Drains it. True if a notification matters, or may have and was lost. */
  hasNews(matters: (message: Message) => boolean): boolean {
    let found = false;
    return !this.drain((message) => found ||= matters(message)) || found;
  }

  [Symbol.dispose](): void {
    libc().close(this.#fd);
  }

  /** The kernel answers within the call, so none of these reads waits. */
  *#exchange(type: number, flags: number, parts: Uint8Array[]): Generator<Message> {
    this.send(encodeMessage(type, Flag.REQUEST | flags, parts));
    while (true) {
      const length = libc().recv(this.#fd, this.#buffer, BigInt(BUFFER_BYTES), 0);
      if (length < 0 && errno() === Errno.EINTR) continue;
      const { messages, last } = this.#answers(checked(length, "Cannot read the kernel's answer"));
      yield* messages;
      if (last) return;
    }
  }

  #answers(length: number): { messages: Message[]; last: boolean } {
    const messages = [...decodeMessages(this.#buffer.subarray(0, length))];
    const end = messages.findIndex(({ type }) => type === Type.ERROR || type === Type.DONE);
    if (end < 0) return { messages, last: false };
    const code = errorIn(messages[end]);
    if (code > 0) throw new SystemError("The kernel refused a netlink request", code);
    return { messages: messages.slice(0, end), last: true };
  }
}

/** The errno in a message that ends an answer, or zero. */
export function errorIn({ body }: Message): number {
  return -hostUint32(body) | 0;
}

/** `struct nfgenmsg`, which starts the body of every netfilter message. */
export function netfilterHeader(family: number): Uint8Array {
  return Uint8Array.of(family, 0, 0, 0);
}

function socketAddress(groups: number): Uint32Array<ArrayBuffer> {
  return Uint32Array.of(AF_NETLINK, 0, groups);
}
