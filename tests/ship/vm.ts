/** Boots Debian 12 and its modular kernel in qemu, and runs scripts in it through a serial port. */
import { createInterface } from "node:readline";
import { Readable } from "node:stream";
import { must, signal } from "../lab/shell.ts";
import { address, API_ADDRESS, FAMILIES, ipBatch, podCidr } from "../lab/topology.ts";
import { MACS } from "../vip/lan.ts";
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
[ ! -e /etc/network.sh ] || sh -e /etc/network.sh
exec </dev/hvc0 >/dev/hvc0
stty raw -echo
echo ready
while read -r line; do
  sh -ec "$(echo "$line" | base64 -d)" </dev/null >/run/output 2>&1
  echo "$? $(base64 -w0 /run/output)"
done
`;

// This script runs outside the root filesystem, whose programs may be for another processor.
const PREPARE = `
printf '[Service]\\nExecStart=/usr/local/bin/listener\\n' >etc/systemd/system/listener.service
systemctl --root=. add-wants multi-user.target listener.service
systemctl --root=. mask serial-getty@.service getty.target systemd-firstboot.service
# Emulated, a start takes twenty times as long.
mkdir etc/systemd/system/edgeproxy-.service.d
printf '[Service]\\nTimeoutStartSec=200\\n' >etc/systemd/system/edgeproxy-.service.d/slow.conf
root=$PWD
cd initramfs
mkdir modules dev root
cp ../bin/busybox .
number=10
modprobe -d "$root" -S "$(ls ../lib/modules)" --show-depends \\
  -a virtio_pci virtio_blk virtio_net virtio_console crc32c_generic ext4 |
  awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
  while read -r module; do cp "$module" modules/$((number += 1)).ko; done
find . | cpio --quiet -o -H newc >../boot/initramfs
`;

const MACHINES = {
  x86_64: { flags: ["-cpu", "max"], console: "ttyS0" },
  // This is a Raspberry Pi 4's core, which lacks the later additions to the instruction set.
  aarch64: { flags: ["-machine", "virt", "-cpu", "cortex-a72", "-smp", "2"], console: "ttyAMA0" },
};

/** The VM takes node-a's place on the lab's LAN, with its addresses and routes. */
async function replaceNodeA(root) {
  await ipBatch("node-a", ["link set eth0 down"]);
  await ipBatch(undefined, ["tuntap add vm mode tap", "link set vm master lan up"]);
  const network = FAMILIES.flatMap((family) => [
    `ip address add ${address("node-a", family)}${family === 4 ? "/24" : "/64 nodad"} dev eth0`,
    `ip route add ${podCidr("node-b", family)} via ${address("node-b", family)}`,
    `ip route add default via ${family === 4 ? API_ADDRESS : "fd00:250::1"}`,
  ]);
  // Before the rules are in, a redirect would teach the client to go round this node.
  const quiet = "sysctl -q net.ipv4.conf.all.send_redirects=0 net.ipv4.conf.eth0.send_redirects=0";
  const script = [quiet, "ip link set eth0 up", ...network].join("\n");
  Deno.writeTextFileSync(`${root}/etc/network.sh`, script);
  Deno.writeTextFileSync(`${root}/etc/hostname`, "node-a");
  return [
    ...["-netdev", "tap,id=lan,ifname=vm,script=no,downscript=no"],
    ...["-device", `virtio-net-pci,netdev=lan,romfile=,mac=${MACS["node-a"]}`],
  ];
}

/** Boots a scratch root that has a kernel. The disk is a copy, made in `folder`. */
export async function startVm(root, folder, options = {}) {
  const { architecture = "x86_64", drives = [], asNodeA = false } = options;
  const { flags, console } = MACHINES[architecture];
  Deno.mkdirSync(`${root}/initramfs`);
  Deno.writeTextFileSync(`${root}/initramfs/init`, INIT, { mode: 0o755 });
  Deno.mkdirSync(`${root}/usr/local/bin`, { recursive: true });
  Deno.writeTextFileSync(`${root}/usr/local/bin/listener`, LISTENER, { mode: 0o755 });
  const network = asNodeA ? await replaceNodeA(root) : ["-nic", "none"];
  await must(["sh", "-ec", PREPARE], { cwd: root });
  await must(["mke2fs", "-q", "-t", "ext4", "-d", root, `${folder}/disk`, "2G"]);

  const args = [
    // Always emulate: inside another VM, KVM can be present and yet not work.
    ...["-accel", "tcg", ...flags, "-m", "1536", "-no-reboot"],
    ...[...network, "-display", "none", "-monitor", "none", "-serial", `file:${folder}/console`],
    ...["-chardev", "stdio,id=scripts", "-device", "virtio-serial-pci"],
    ...["-device", "virtconsole,chardev=scripts"],
    ...["-kernel", `${root}/boot/vmlinuz`, "-initrd", `${root}/boot/initramfs`],
    // The timer check fails now and then when the emulator is kept waiting for a core.
    ...["-append", `console=${console} quiet panic=-1 no_timer_check net.ifnames=0`],
    ...[`${folder}/disk`, ...drives]
      .flatMap((file) => ["-drive", `file=${file},format=raw,if=virtio,cache=unsafe`]),
  ];
  let qemu, input, lines;

  async function nextLine() {
    const timer = setTimeout(() => signal(qemu, "SIGKILL"), ANSWER_WITHIN_MS);
    const { value, done } = await lines.next();
    clearTimeout(timer);
    if (!done) return value;
    throw new Error(`The VM ended or hung:\n${Deno.readTextFileSync(`${folder}/console`)}`);
  }

  async function boot() {
    const pipes = { stdin: "piped", stdout: "piped" };
    qemu = new Deno.Command(`qemu-system-${architecture}`, { args, ...pipes }).spawn();
    input = qemu.stdin.getWriter();
    lines = createInterface({ input: Readable.fromWeb(qemu.stdout) })[Symbol.asyncIterator]();
    await nextLine();
  }

  async function cutPower() {
    signal(qemu, "SIGKILL");
    await qemu.status;
  }

  await boot();
  const shell = machine(async (script) => {
    await input.write(Buffer.from(`${Buffer.from(script).toString("base64")}\n`));
    const [code, output] = (await nextLine()).split(" ");
    return { code: Number(code), output: Buffer.from(output, "base64").toString() };
  });
  return { ...shell, boot, cutPower };
}

/** Installs a release's tarball from outside, since its checksums take a minute under emulation. */
export function installInto(root, release) {
  const install = `mount -t proc proc proc; mount --rbind /dev dev; mount --bind "$0" mnt
    chroot . sh -ec '/mnt/install.sh --no-systemd; systemd-sysusers'`;
  return must(["unshare", "--mount", "sh", "-ec", install, release], { cwd: root });
}

/** Writes iso9660.img and vfat.img, which name the node "on-iso9660" and "on-vfat". */
export async function makeConfigDrives(folder) {
  const script = `
    for format in iso9660 vfat; do
      mkdir -p $format/openstack/latest
      echo '{"uuid":"1","name":"on-'$format'","hostname":"on-'$format'"}' \\
        >$format/openstack/latest/meta_data.json
    done
    xorriso -as mkisofs -R -J -V config-2 -o iso9660.img iso9660
    mkfs.vfat -C -n config-2 vfat.img 2048
    mcopy -s -i vfat.img vfat/openstack ::`;
  await must(["sh", "-ec", script], { cwd: folder });
}
