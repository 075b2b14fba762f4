/** Debian root filesystems, made once from this machine's mirror and kept in a cache folder. */
import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { must, run } from "../lab/shell.ts";
import { TEST_PACKAGES } from "../lab/tools.ts";
import { retried } from "./retried.ts";

const CACHE = `${
  Deno.env.get("XDG_CACHE_HOME") || `${Deno.env.get("HOME") ?? "/root"}/.cache`
}/edgeproxy/roots`;

const SYSTEMD = "systemd,systemd-sysv,dbus,nftables,iproute2,kmod,procps,passwd";

// Unpacked rather than installed, since installing builds an initramfs that nothing would use.
const ADD_KERNEL = `chroot "$1" sh -ec '
  cd /tmp
  apt-get download $(apt-cache depends linux-image-amd64 | sed -n "s/ *Depends: //p")
  dpkg-deb --extract linux-image-*.deb kernel
  mv kernel/boot/vmlinuz-* /boot/vmlinuz
  mv kernel/lib/modules /usr/lib/
  cd /usr/lib/modules/*
  rm -r /tmp/kernel /tmp/*.deb kernel/sound kernel/drivers/gpu kernel/drivers/media
  rm -r kernel/drivers/net/ethernet kernel/drivers/net/wireless
  depmod "\${PWD##*/}"'`;

const RECIPES = {
  // Stands in for the image debian:trixie-slim, and for a node that has no libnftables.
  bare: ["trixie"],
  debian13: [`--include=${SYSTEMD},netbase,${Object.values(TEST_PACKAGES)}`, "trixie"],
  debian12: [`--include=${SYSTEMD},busybox-static`, `--customize-hook=${ADD_KERNEL}`, "bookworm"],
};

/** Never write here: see `scratchRoot`. */
export function rootPath(name) {
  const recipe = createHash("sha256").update(RECIPES[name].join(" ")).digest("hex");
  return `${CACHE}/${name}-${recipe.slice(0, 8)}`;
}

/** None, on another distribution, leaves the choice to mmdebstrap. */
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
      ...["nice", "mmdebstrap", "--mode=root", "--variant=apt", '--aptopt=Acquire::Retries "3"'],
      ...["man", "locale", "info"].map((each) => `--dpkgopt=path-exclude=/usr/share/${each}/*`),
      ...[...RECIPES[name], draft, ...mirror],
    ], { timeoutMs: 600_000 });
  });
  Deno.renameSync(draft, path);
}

/** A writable view of a root filesystem, which goes with this test file's namespaces. */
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
