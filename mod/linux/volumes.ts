/** File system labels, read from the superblocks: a container has neither udev nor blkid. */
import { attempt } from "../async/mod.ts";
import { checked, libc } from "./libc.ts";
import { openLibrary } from "./shared_library.ts";
import type { KernelFiles } from "./sysctl.ts";

export interface Volume {
  readonly device: string;
  readonly type: string;
}

const FORMATS = [
  { type: "iso9660", magic: "\x01CD001", magicAt: 32768, labelAt: 32808, labelLength: 32 },
  { type: "vfat", magic: "FAT32", magicAt: 82, labelAt: 71, labelLength: 11 },
  { type: "vfat", magic: "FAT", magicAt: 54, labelAt: 43, labelLength: 11 },
  { type: "ext4", magic: "\x53\xef", magicAt: 1080, labelAt: 1144, labelLength: 16 },
] as const;
const HEAD_BYTES = 34816;

/** Case is ignored, since FAT tools write labels in capitals. */
export function findVolume(files: KernelFiles, label: string): Volume | undefined {
  const named = [label, label.toUpperCase()].map((each) => `/dev/disk/by-label/${each}`);
  const all = files.list("/sys/class/block")
    // Opening an absent floppy takes seconds.
    .filter((name) => !/^fd\d/.test(name) && files.readNumber(`/sys/class/block/${name}/size`))
    .map((name) => `/dev/${name.replaceAll("!", "/")}`);
  for (const device of [...named, ...all].map((path) => files.locate(path))) {
    const head = readHead(device);
    const text = (at: number, length: number): string =>
      String.fromCharCode(...head.subarray(at, at + length));
    const format = FORMATS.find(({ magic, magicAt, labelAt, labelLength }) =>
      text(magicAt, magic.length) === magic &&
      text(labelAt, labelLength).split("\0")[0].trimEnd().toLowerCase() === label
    );
    if (format) return { device, type: format.type };
  }
  return undefined;
}

function readHead(device: string): Uint8Array {
  const head = new Uint8Array(HEAD_BYTES);
  // A drive with no medium, or one that we may not open, has no label.
  const file = attempt(() => Deno.openSync(device));
  attempt(() => file?.readSync(head));
  file?.close();
  return head;
}

/** Reading a file from a block device that is not mounted. */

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
