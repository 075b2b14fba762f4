/** What sockets of all kinds have in common. */
import { hostUint32Bytes } from "../../../rules/netlink/message.ts";
import { checked, libc } from "../libc.ts";

export const SOCK_RAW = 3;
export const CLOEXEC = 0x80000;
export const MSG_DONTWAIT = 0x40;
export const SOL_SOCKET = 1;
export const IPPROTO_TCP = 6;
const Option = { SNDBUF: 7, RCVBUF: 8, ATTACH_FILTER: 26, SNDBUFFORCE: 32, RCVBUFFORCE: 33 };

/** Classic BPF: an operation, its operand, and how many to skip if a test holds and if not. */
export type Instruction = readonly [code: number, k: number, ifTrue?: number, ifFalse?: number];

export const Bpf = {
  LOAD_WORD: 0x20,
  LOAD_HALF: 0x28,
  LOAD_BYTE: 0x30,
  COPY_TO_X: 0x07,
  IF_EQUAL: 0x15,
  IF_EQUAL_X: 0x1d,
  IF_ANY_BIT: 0x45,
  RETURN: 0x06,
} as const;
export const KEEP: Instruction = [Bpf.RETURN, 0xffffffff];
export const DISCARD: Instruction = [Bpf.RETURN, 0];

export function attachFilter(fd: number, instructions: readonly Instruction[]): void {
  const program = Uint32Array.from(
    instructions.flatMap(([code, k, yes = 0, no = 0]) => [code | yes << 16 | no << 24, k]),
  );
  const address = Deno.UnsafePointer.value(Deno.UnsafePointer.of(program));
  const filter = BigUint64Array.of(BigInt(instructions.length), address);
  checked(
    libc().setsockopt(fd, SOL_SOCKET, Option.ATTACH_FILTER, filter, 16),
    "Cannot attach a filter to a socket",
  );
}

/** Past the system's limit where NET_ADMIN allows. It costs memory only while it is filled. */
export function growQueue(fd: number, bytes: number, queue: "RCVBUF" | "SNDBUF" = "RCVBUF"): void {
  const set = (option: number): boolean => setOption(fd, SOL_SOCKET, option, bytes);
  if (!set(Option[`${queue}FORCE`])) set(Option[queue]);
}

/** False where the kernel refuses. */
export function setOption(fd: number, level: number, option: number, value: number): boolean {
  return libc().setsockopt(fd, level, option, hostUint32Bytes(value), 4) === 0;
}

export function getOption(fd: number, level: number, option: number): number | undefined {
  const [value, length] = [new Uint32Array(1), Uint32Array.of(4)];
  return libc().getsockopt(fd, level, option, value, length) ? undefined : value[0];
}

/** Those of this process, a library's and the runtime's included. */
export function openDescriptors(): number[] {
  return Array.from(Deno.readDirSync("/proc/self/fd"), ({ name }) => Number(name));
}
