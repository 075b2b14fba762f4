/** Debian root filesystems, made once from this machine's mirror and kept in a cache folder. */
import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { must, run } from "../lab/shell.ts";
import { cacheFolder, TEST_PACKAGES } from "../lab/tools.ts";
import { retried } from "./retried.ts";

const CACHE = cacheFolder("roots");

const SYSTEMD = "systemd,systemd-sysv,dbus,iproute2,kmod,procps,passwd";
const IN_A_VM = `${SYSTEMD},busybox-static,netbase,conntrack,iptables`;
const UNUSED_MODULES = "sound drivers/gpu drivers/media drivers/net/ethernet drivers/net/wireless";

// The kernel is unpacked, because installing it would build an initramfs that nothing uses.
const ADD_KERNEL = `chroot "$1" sh -ec '
  cd /tmp
  apt-get download $(apt-cache depends linux-image-amd64 | sed -n "s/ *Depends: //p")
  dpkg-deb --extract linux-image-*.deb kernel
  mv kernel/boot/vmlinuz-* /boot/vmlinuz
  mv kernel/lib/modules /usr/lib/
  rm -r /tmp/kernel /tmp/*.deb
  cd /usr/lib/modules/*/kernel
  rm -r ${UNUSED_MODULES}
  depmod "$(ls /usr/lib/modules)"'`;

// Running an Arm package's scripts would need binfmt_misc, a setting of the whole machine.
const CONFIGURE_BY_HAND = `set -e; cd "$1"
  mkdir -p var/lib/dpkg/info var/lib/dpkg/updates
  for package in var/cache/apt/archives/*.deb; do
    dpkg-deb --field "$package" Package Version Architecture Maintainer Description
    printf 'Status: install ok installed\\n\\n'
    : >"var/lib/dpkg/info/$(dpkg-deb --field "$package" Package).list"
  done >var/lib/dpkg/status
  for file in passwd group; do cp usr/share/base-passwd/$file.master etc/$file; done
  systemd-sysusers --root="$1"
  mv boot/vmlinuz-* boot/vmlinuz
  (cd lib/modules/*/kernel; rm -r ${UNUSED_MODULES})
  depmod --basedir . "$(ls lib/modules)"`;

// Only its file contexts are wanted, so the policy is neither built nor loaded.
const ADD_FILE_CONTEXTS = `chroot "$1" sh -ec '
  cd /tmp
  apt-get download selinux-policy-default
  dpkg-deb --extract selinux-policy-default*.deb policy
  bzcat policy/usr/share/selinux/default/base.pp.bz2 >base.pp
  semodule_unpackage base.pp base.mod base.fc
  grep ^/ base.fc >/srv/file_contexts
  cp policy/etc/selinux/default/contexts/files/file_contexts.subs_dist /srv/
  rm -r /tmp/*'`;

const RECIPES = {
  // Stands in for the image debian:trixie-slim, and for a node that has no nftables package.
  bare: ["--variant=apt", "trixie"],
  debian13: [
    `--include=${SYSTEMD},nftables,netbase,${Object.values(TEST_PACKAGES)}`,
    "--include=rpm,selinux-utils,semodule-utils,bzip2",
    ...[`--customize-hook=${ADD_FILE_CONTEXTS}`, "--variant=apt", "trixie"],
  ],
  debian12: [
    `--include=${IN_A_VM},nftables,ipvsadm,ipset`,
    ...[`--customize-hook=${ADD_KERNEL}`, "--variant=apt", "bookworm"],
  ],
  arm64: [
    `--include=${IN_A_VM},linux-image-arm64,mount`,
    "--include=base-files,base-passwd,coreutils,dash,diffutils,dpkg,findutils,grep,libc-bin,sed," +
    "util-linux",
    ...["--architectures=arm64", "--skip=check/qemu", `--extract-hook=${CONFIGURE_BY_HAND}`],
    ...["--variant=extract", "bookworm"],
  ],
};

/** Never write here: see `scratchRoot`. */
export function rootPath(name) {
  const recipe = createHash("sha256").update(RECIPES[name].join(" ")).digest("hex");
  return `${CACHE}/${name}-${recipe.slice(0, 8)}`;
}

/** On another distribution this finds no mirror, and mmdebstrap chooses one. */
async function debianMirror() {
  const filter = ["Origin: Debian", "Label: Debian"];
  const ask = () => must(["apt-get", "indextargets", "--format", "$(REPO_URI)", ...filter]);
  const lines = await ask() || await run(["apt-get", "update"]).then(ask);
  return lines.split("\n").filter((line) => line.startsWith("http")).slice(0, 1);
}

export async function makeRoot(name) {
  const path = rootPath(name);
  if (existsSync(path)) return;
  console.log(`Making the root filesystem ${path}`);
  Deno.mkdirSync(CACHE, { recursive: true });
  const draft = `${path}.draft`;
  const mirror = await debianMirror();
  await retried(`mmdebstrap for ${name}`, async () => {
    await must(["rm", "-rf", draft]);
    await must([
      ...["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"],
      ...["nice", "mmdebstrap", "--mode=root", '--aptopt=Acquire::Retries "3"'],
      ...["man", "locale", "info"].map((each) => `--dpkgopt=path-exclude=/usr/share/${each}/*`),
      ...[...RECIPES[name], draft, ...mirror],
    ], { timeoutMs: 600_000 });
  });
  Deno.renameSync(draft, path);
}

/** Returns a writable overlay of a root filesystem, which ends with the test file's namespaces. */
export async function scratchRoot(name) {
  const folder = Deno.makeTempDirSync({ prefix: `${name}-` });
  const [root, upper, work] = ["root", "upper", "work"].map((each) => `${folder}/${each}`);
  await must(["mkdir", "-m", "755", root, upper, work]);
  const layers = `lowerdir=${rootPath(name)},upperdir=${upper},workdir=${work}`;
  await must(["mount", "-t", "overlay", "-o", layers, "overlay", root]);
  return root;
}

/** Makes a folder or file of this machine appear in a scratch root. */
export async function bind(root, source, target = source, options = "rbind") {
  const isFolder = Deno.statSync(source).isDirectory;
  Deno.mkdirSync(root + (isFolder ? target : target.replace(/[^/]*$/, "")), { recursive: true });
  if (!isFolder) Deno.writeTextFileSync(root + target, "");
  await must(["mount", "-o", options, source, root + target]);
}
