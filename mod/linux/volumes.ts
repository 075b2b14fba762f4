/**
 * Finds a block device by its file system label, and mounts it for reading. Labels are read from
 * the superblocks, since a container has neither udev nor blkid.
 */
import { attempt } from "../async/mod.ts";
import { checked, cString, libc } from "./libc.ts";
import { openLibrary } from "./shared_library.ts";
import type { KernelFiles } from "./sysctl.ts";

interface Volume {
  readonly device: string;
  readonly type: string;
}

const FORMATS = [
  { type: "iso9660", magic: "\x01CD001", magicAt: 32768, labelAt: 32808, labelLength: 32 },
  { type: "vfat", magic: "FAT32", magicAt: 82, labelAt: 71, labelLength: 11 },
  { type: "vfat", magic: "FAT", magicAt: 54, labelAt: 43, labelLength: 11 },
  { type: "ext4", magic: "\x53\xef", magicAt: 1080, labelAt: 1144, labelLength: 16 },
] as const;
/** Every superblock above lies within this many bytes of the device's start. */
const HEAD_BYTES = 34816;

// These system calls have the same numbers on every architecture. glibc wraps them from 2.36.
const SYS = { fsopen: 430n, fsconfig: 431n, fsmount: 432n };
// From linux/mount.h.
const [FSOPEN_CLOEXEC, FSMOUNT_CLOEXEC] = [1n, 1n];
const FSCONFIG = { SET_FLAG: 0n, SET_STRING: 1n, CMD_CREATE: 6n };
const MOUNT_ATTR = { RDONLY: 1n, NOSUID: 2n, NODEV: 4n, NOEXEC: 8n };

/** `label` must be in lower case. The device's may be in either, since FAT tools write capitals. */
export function findVolume(files: KernelFiles, label: string): Volume | undefined {
  const named = [label, label.toUpperCase()].map((each) => `/dev/disk/by-label/${each}`);
  const all = files.list("/sys/class/block")
    // Skip floppy drives, since opening an empty one takes seconds.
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
  // An empty drive, or one that this process may not open, reads as zeros and so has no label.
  const file = attempt(() => Deno.openSync(device));
  attempt(() => file?.readSync(head));
  file?.close();
  return head;
}

/**
 * Mounts `device` read-only, and calls `use` with the path of its root. The mount is detached, so
 * it needs no mount point, no other process sees it, and it cannot outlive this process.
 */
export function withReadOnlyMount<T>(device: string, type: string, use: (root: string) => T): T {
  const system = libc();
  const library = openLibrary("libc.so.6", {
    syscall: { parameters: ["i64", "u64", "u64", "u64", "u64", "u64"], result: "i32" },
  });
  using cleanUp = new DisposableStack();
  cleanUp.defer(() => library.close());

  const call = (number: bigint, ...args: (bigint | string)[]): bigint => {
    const encoded = args.map((arg) => typeof arg === "string" ? cString(arg) : arg);
    const [a = 0n, b = 0n, c = 0n, d = 0n, e = 0n] = encoded.map(asRegister);
    // Keep a reference, since passing only a string's address does not prevent its collection.
    cleanUp.adopt(encoded, () => {});
    return BigInt(checked(library.symbols.syscall(number, a, b, c, d, e), "mount"));
  };
  const close = (descriptor: bigint): void => void system.close(Number(descriptor));

  const context = cleanUp.adopt(call(SYS.fsopen, type, FSOPEN_CLOEXEC), close);
  call(SYS.fsconfig, context, FSCONFIG.SET_STRING, "source", device);
  call(SYS.fsconfig, context, FSCONFIG.SET_FLAG, "ro");
  call(SYS.fsconfig, context, FSCONFIG.CMD_CREATE);
  const flags = MOUNT_ATTR.RDONLY | MOUNT_ATTR.NOSUID | MOUNT_ATTR.NODEV | MOUNT_ATTR.NOEXEC;
  const mount = cleanUp.adopt(call(SYS.fsmount, context, FSMOUNT_CLOEXEC, flags), close);
  return use(`/proc/self/fd/${mount}`);
}

function asRegister(arg: bigint | Uint8Array<ArrayBuffer>): bigint {
  return typeof arg === "bigint" ? arg : Deno.UnsafePointer.value(Deno.UnsafePointer.of(arg));
}
