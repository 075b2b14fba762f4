/** One attempt to connect. Deno's sockets can be neither bound first, nor made in a namespace. */
import { addressBytes, addressFromBytes, familyOf } from "../../../rules/model/mod.ts";
import { FAMILY_NUMBERS } from "../../../rules/netlink/message.ts";
import { checked, errno, libc, SystemError } from "../libc.ts";
import { openLibrary } from "../shared_library.ts";
import { attachFilter, Bpf, CLOEXEC, DISCARD, KEEP, SOL_SOCKET } from "./options.ts";

const SYMBOLS = {
  connect: { parameters: ["i32", "buffer", "u32"], result: "i32" },
  getpeername: { parameters: ["i32", "buffer", "buffer"], result: "i32" },
} as const;
const TYPES = { tcp: 1, udp: 2 };
const NONBLOCK = 0x800;
const Option = { ERROR: 4, LINGER: 13, BIND_TO_DEVICE: 25, MEMINFO: 55 };
/** The place of SK_MEMINFO_DROPS among the counters that SO_MEMINFO gives. */
const DROPS_AT = 8;
const [TCP_FLAGS_AT, SYN] = [13, 2];
const [EAGAIN, EINPROGRESS] = [11, 115];
const ADDRESS_BYTES = 28;

export type Answer = "answered" | "refused" | "unreachable" | "prohibited";

/** By errno. Any other is this host's own trouble, and says nothing of the path. */
const ANSWERS: Readonly<Record<number, Answer>> = {
  1: "prohibited",
  13: "prohibited",
  // A blackhole route.
  22: "unreachable",
  101: "unreachable",
  // Accepted, and then reset.
  104: "answered",
  111: "refused",
  112: "unreachable",
  113: "unreachable",
};

export interface Place {
  readonly address: string;
  readonly port: number;
}

export interface Probe extends Place {
  readonly protocol: keyof typeof TYPES;
  /** One of this namespace's addresses. */
  readonly source?: string;
  /** Only answers that come in on it count. */
  readonly device?: string;
  /** The TCP handshake is never finished, so the server's `accept` does not return. */
  readonly isHalfOpen?: boolean;
}

let calls: Deno.DynamicLibrary<typeof SYMBOLS>["symbols"] | undefined;

export class ProbeSocket {
  readonly local: Place;
  readonly #fd: number;
  readonly #isStream: boolean;
  readonly #isHalfOpen: boolean;
  #answer?: Answer;

  /** For TCP it sends the SYN. Throws a SystemError if this host cannot even try. */
  constructor({ address, port, protocol, source, device, isHalfOpen = false }: Probe) {
    const { socket, setsockopt, bind, getsockname } = libc();
    calls ??= openLibrary("libc.so.6", SYMBOLS).symbols;
    const family = familyOf(address);
    const type = TYPES[protocol] | NONBLOCK | CLOEXEC;
    const fd = this.#fd = checked(socket(FAMILY_NUMBERS[family], type, 0), "Cannot open a socket");
    this.#isStream = protocol === "tcp";
    this.#isHalfOpen = isHalfOpen;
    try {
      // TCP never sees the SYN-ACK, and so cannot acknowledge it. A delayed ACK would do the same
      // only for as long as the agent closes the socket within 200 ms.
      if (isHalfOpen) {
        attachFilter(fd, [
          [Bpf.LOAD_BYTE, TCP_FLAGS_AT],
          [Bpf.IF_ANY_BIT, SYN, 0, 1],
          DISCARD,
          KEEP,
        ]);
      }
      // It ends with a reset, which leaves no TIME_WAIT at either end.
      setsockopt(fd, SOL_SOCKET, Option.LINGER, Uint32Array.of(1, 0), 8);
      if (device) {
        const name = new TextEncoder().encode(device);
        const result = setsockopt(fd, SOL_SOCKET, Option.BIND_TO_DEVICE, name, name.length);
        checked(result, `Cannot bind to ${device}`);
      }
      const local = encode(source ?? (family === "ip" ? "0.0.0.0" : "::"), 0);
      checked(bind(fd, local, ADDRESS_BYTES), `Cannot send from ${source ?? "this host"}`);
      if (calls.connect(fd, encode(address, port), ADDRESS_BYTES) < 0) this.#note(errno());
      getsockname(fd, local, Uint32Array.of(ADDRESS_BYTES));
      this.local = {
        address: addressFromBytes(family === "ip" ? local.subarray(4, 8) : local.subarray(8, 24)),
        port: local[2] << 8 | local[3],
      };
    } catch (error) {
      this.close();
      throw error;
    }
  }

  send(datagram: Uint8Array<ArrayBuffer>): void {
    if (this.#answer) return;
    if (libc().send(this.#fd, datagram, BigInt(datagram.length), 0) < 0) this.#note(errno());
  }

  /** Undefined while there is none. It does not wait. */
  answer(): Answer | undefined {
    if (this.#answer) return this.#answer;
    const pending = new Int32Array(1);
    libc().getsockopt(this.#fd, SOL_SOCKET, Option.ERROR, pending, Uint32Array.of(4));
    const buffer = new Uint8Array(ADDRESS_BYTES);
    if (this.#isHalfOpen && this.#hasDiscarded()) this.#answer = "answered";
    else if (pending[0]) this.#note(pending[0]);
    else if (this.#isStream) {
      const length = Uint32Array.of(ADDRESS_BYTES);
      if (!calls!.getpeername(this.#fd, buffer, length)) this.#answer = "answered";
    } else if (libc().recv(this.#fd, buffer, 1n, 0) >= 0) this.#answer = "answered";
    else this.#note(errno());
    return this.#answer;
  }

  close(): void {
    libc().close(this.#fd);
  }

  #hasDiscarded(): boolean {
    const counters = new Uint32Array(DROPS_AT + 1);
    const length = Uint32Array.of(counters.byteLength);
    libc().getsockopt(this.#fd, SOL_SOCKET, Option.MEMINFO, counters, length);
    return counters[DROPS_AT] > 0;
  }

  #note(code: number): void {
    if (code === EAGAIN || code === EINPROGRESS) return;
    this.#answer = ANSWERS[code];
    if (!this.#answer) throw new SystemError("Cannot connect", code);
  }
}

function encode(address: string, port: number): Uint8Array<ArrayBuffer> {
  const family = familyOf(address);
  const bytes = new Uint8Array(ADDRESS_BYTES);
  bytes.set([FAMILY_NUMBERS[family], 0, port >> 8, port]);
  bytes.set(addressBytes(address), family === "ip" ? 4 : 8);
  return bytes;
}
