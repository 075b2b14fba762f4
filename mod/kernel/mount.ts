/** Reading a file from a block device that is not mounted. */
import { checked, libc } from "./libc.ts";
import { openLibrary } from "./shared_library.ts";

// These calls have the same numbers on every architecture, and no wrappers before glibc 2.36.
const FSOPEN = 430n, FSCONFIG = 431n, FSMOUNT = 432n;
const CLOEXEC = 1n;
const SET_FLAG = 0n, SET_STRING = 1n, CREATE = 6n;
const READ_ONLY_NO_SUID_DEV_EXEC = 0xfn;

/**
 * Mounts `device` read-only and lends `use` the path of its root. The mount is attached nowhere, so
 * it needs no writable folder, no other process sees it, and it cannot outlive this one.
 */
export function withReadOnlyMount<T>(device: string, type: string, use: (root: string) => T): T {
  const system = libc();
  const library = openLibrary("libc.so.6", {
    syscall: { parameters: ["i64", "u64", "u64", "u64", "u64", "u64"], result: "i32" },
  });
  using cleanUp = new DisposableStack();
  cleanUp.defer(() => library.close());

  const call = (number: bigint, ...args: (bigint | string)[]): bigint => {
    const held = args.map((arg) => typeof arg === "string" ? cString(arg) : arg);
    const [a = 0n, b = 0n, c = 0n, d = 0n, e = 0n] = held.map(asRegister);
    // The kernel is given only the strings' addresses, which do not keep them alive.
    cleanUp.adopt(held, () => {});
    return BigInt(checked(library.symbols.syscall(number, a, b, c, d, e), "mount"));
  };
  const close = (descriptor: bigint): void => void system.close(Number(descriptor));

  const context = cleanUp.adopt(call(FSOPEN, type, CLOEXEC), close);
  call(FSCONFIG, context, SET_STRING, "source", device);
  call(FSCONFIG, context, SET_FLAG, "ro");
  call(FSCONFIG, context, CREATE);
  const mount = cleanUp.adopt(call(FSMOUNT, context, CLOEXEC, READ_ONLY_NO_SUID_DEV_EXEC), close);
  return use(`/proc/self/fd/${mount}`);
}

function cString(text: string): Uint8Array<ArrayBuffer> {
  return new TextEncoder().encode(`${text}\0`);
}

function asRegister(arg: bigint | Uint8Array<ArrayBuffer>): bigint {
  return typeof arg === "bigint" ? arg : Deno.UnsafePointer.value(Deno.UnsafePointer.of(arg));
}
