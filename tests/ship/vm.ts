/** Debian 12 and its modular kernel in qemu, with no network. Scripts go in by a serial port. */
import { createInterface } from "node:readline";
import { Readable } from "node:stream";
import { must, signal } from "../lab/shell.ts";
import { machine } from "./machine.ts";

const ANSWER_WITHIN_MS = 240_000;

const INIT = `#!/busybox sh
for module in /modules/*; do /busybox insmod $module; done
/busybox mount -t devtmpfs none /dev
while [ ! -b /dev/vda ]; do /busybox sleep 0.1; done
/busybox mount -t ext4 /dev/vda /root
exec /busybox switch_root /root /lib/systemd/systemd
`;

// One line of base64 is a script, and the answer is a line with its status and its output.
const LISTENER = `#!/bin/sh
exec </dev/ttyS1 >/dev/ttyS1
stty raw -echo
echo ready
while read -r line; do
  sh -ec "$(echo "$line" | base64 -d)" </dev/null >/run/output 2>&1
  echo "$? $(base64 -w0 /run/output)"
done
`;

const PREPARE = `
printf '[Service]\\nExecStart=/usr/local/bin/listener\\n' >/etc/systemd/system/listener.service
systemctl add-wants multi-user.target listener.service
systemctl mask serial-getty@ttyS0.service getty.target
cd /initramfs
mkdir modules dev root
cp /bin/busybox .
number=10
modprobe -S "$(ls /lib/modules)" --show-depends -a virtio_pci virtio_blk crc32c_generic ext4 |
  awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
  while read -r module; do cp "$module" modules/$((number += 1)).ko; done
find . | busybox cpio -o -H newc >/boot/initramfs
`;

/** Boots a scratch root of "debian12". The disk is a copy, made in `folder`. */
export async function startVm(root, folder, drives) {
  Deno.mkdirSync(`${root}/initramfs`);
  Deno.writeTextFileSync(`${root}/initramfs/init`, INIT, { mode: 0o755 });
  Deno.writeTextFileSync(`${root}/usr/local/bin/listener`, LISTENER, { mode: 0o755 });
  await must(["chroot", root, "sh", "-ec", PREPARE]);
  await must(["mke2fs", "-q", "-t", "ext4", "-d", root, `${folder}/disk`, "2G"]);

  const qemu = new Deno.Command("qemu-system-x86_64", {
    args: [
      // KVM can be there and yet not work, inside another VM.
      ...["-accel", "tcg", "-cpu", "max", "-m", "1536", "-no-reboot"],
      ...["-nic", "none", "-display", "none", "-monitor", "none"],
      ...["-serial", `file:${folder}/console`, "-serial", "stdio"],
      ...["-kernel", `${root}/boot/vmlinuz`, "-initrd", `${root}/boot/initramfs`],
      // The timer check fails now and then when the emulator is kept waiting for a core.
      ...["-append", "console=ttyS0 quiet panic=-1 no_timer_check"],
      ...[`${folder}/disk`, ...drives]
        .flatMap((file) => ["-drive", `file=${file},format=raw,if=virtio,cache=unsafe`]),
    ],
    stdin: "piped",
    stdout: "piped",
  }).spawn();
  const input = qemu.stdin.getWriter();
  const lines = createInterface({ input: Readable.fromWeb(qemu.stdout) })[Symbol.asyncIterator]();

  async function nextLine() {
    const timer = setTimeout(() => signal(qemu, "SIGKILL"), ANSWER_WITHIN_MS);
    const { value, done } = await lines.next();
    clearTimeout(timer);
    if (!done) return value;
    throw new Error(`The VM ended or hung:\n${Deno.readTextFileSync(`${folder}/console`)}`);
  }

  await nextLine();
  return machine(async (script) => {
    await input.write(Buffer.from(`${Buffer.from(script).toString("base64")}\n`));
    const [code, output] = (await nextLine()).split(" ");
    return { code: Number(code), output: Buffer.from(output, "base64").toString() };
  });
}
