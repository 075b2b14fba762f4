/** File system labels, read from the superblocks: a container has neither udev nor blkid. */
import { attempt } from "../async/mod.ts";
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
