/** The C library's calls that Deno has no API for. */
import { openLibrary } from "./shared_library.ts";

const TRANSFER = { parameters: ["i32", "buffer", "usize", "i32"], result: "i32" } as const;

const SYMBOLS = {
  __errno_location: { parameters: [], result: "pointer" },
  strerror: { parameters: ["i32"], result: "pointer" },
  socket: { parameters: ["i32", "i32", "i32"], result: "i32" },
  bind: { parameters: ["i32", "buffer", "u32"], result: "i32" },
  connect: { parameters: ["i32", "buffer", "u32"], result: "i32" },
  getsockname: { parameters: ["i32", "buffer", "buffer"], result: "i32" },
  getpeername: { parameters: ["i32", "buffer", "buffer"], result: "i32" },
  getsockopt: { parameters: ["i32", "i32", "i32", "buffer", "buffer"], result: "i32" },
  setsockopt: { parameters: ["i32", "i32", "i32", "buffer", "u32"], result: "i32" },
  send: TRANSFER,
  sendto: { parameters: [...TRANSFER.parameters, "buffer", "u32"], result: "i32" },
  recv: TRANSFER,
  sendAsync: { ...TRANSFER, name: "send", nonblocking: true },
  recvAsync: { ...TRANSFER, name: "recv", nonblocking: true },
  close: { parameters: ["i32"], result: "i32" },
  getaddrinfo: {
    parameters: ["buffer", "pointer", "pointer", "buffer"],
    result: "i32",
    nonblocking: true,
  },
  freeaddrinfo: { parameters: ["pointer"], result: "void" },
  eventfd: { parameters: ["u32", "i32"], result: "i32" },
  eventfd_read: { parameters: ["i32", "buffer"], result: "i32" },
  eventfd_write: { parameters: ["i32", "u64"], result: "i32" },
  poll: { parameters: ["buffer", "usize", "i32"], result: "i32", nonblocking: true },
  getrlimit: { parameters: ["i32", "buffer"], result: "i32" },
  setrlimit: { parameters: ["i32", "buffer"], result: "i32" },
  mallopt: { parameters: ["i32", "i32"], result: "i32", optional: true },
  malloc_trim: { parameters: ["usize"], result: "i32", optional: true },
} as const satisfies Deno.ForeignLibraryInterface;

type Libc = Deno.DynamicLibrary<typeof SYMBOLS>["symbols"];

let loaded: Libc | undefined;
let errnoView: Deno.UnsafePointerView | undefined;

export function libc(): Libc {
  if (!loaded) {
    loaded = openLibrary("libc.so.6", SYMBOLS).symbols;
    errnoView = new Deno.UnsafePointerView(loaded.__errno_location()!);
  }
  return loaded;
}

export const Errno = {
  EPERM: 1,
  ENOENT: 2,
  EINTR: 4,
  EBADF: 9,
  EAGAIN: 11,
  ENOMEM: 12,
  EMSGSIZE: 90,
  ENOBUFS: 105,
} as const;

export class SystemError extends Error {
  /** The errno in the C library's words. */
  readonly reason: string;

  constructor(what: string, readonly errno: number) {
    const reason = Deno.UnsafePointerView.getCString(libc().strerror(errno)!);
    super(`${what}: ${reason}`);
    this.reason = reason;
  }
}

/** Read at once after a blocking call on this thread has failed. */
export function errno(): number {
  return errnoView?.getInt32() ?? 0;
}

export function lastError(what = "System call failed"): SystemError {
  return new SystemError(what, errno());
}

/** The result of a call that gives -1 for failure. */
export function checked(result: number, what: string): number {
  if (result < 0) throw lastError(what);
  return result;
}

const RLIMIT_NOFILE = 7;

/** The soft limit, and then the hard one. */
function descriptorLimits(): BigUint64Array<ArrayBuffer> {
  const limits = new BigUint64Array(2);
  checked(libc().getrlimit(RLIMIT_NOFILE, limits), "Cannot read the limit on open files");
  return limits;
}

/** How many descriptors this process may have open now. */
export function descriptorLimit(): number {
  return Number(descriptorLimits()[0]);
}

/**
 * Raises the soft limit to the hard one. `deno run` does so itself, but the runtime of a compiled
 * binary does not. If the kernel refuses, the listeners share out the limit as it is.
 */
export function raiseDescriptorLimit(): void {
  const [, hard] = descriptorLimits();
  libc().setrlimit(RLIMIT_NOFILE, BigUint64Array.of(hard, hard));
}

const M_ARENA_MAX = -8;

/** Each thread would otherwise get a heap of its own, which `trimHeap` cannot shrink. */
export function shareOneHeap(): void {
  libc().mallopt?.(M_ARENA_MAX, 1);
}

/** Gives freed C heap back to the system: a large transaction leaves many megabytes of it. */
export function trimHeap(): void {
  libc().malloc_trim?.(0n);
}
