/** Runs `deno task release --image` with no registry, and makes the tests' other images. */
import { kubeBinary } from "../lab/tools.ts";
import { must, ROOT } from "../lab/shell.ts";
import { retried } from "./retried.ts";
import { rootPath } from "./root_filesystems.ts";

export const PAUSE_IMAGE = "localhost/pause:1";
export const KUBE_PROXY_IMAGE = "localhost/kube-proxy:1";

// Buildah's storage is in memory, in a mount namespace that ends with the script. The checkout is
// mounted again, because it may be below one of the folders that this hides.
const RELEASE = `
for folder in /run /var/lib /var/cache /var/tmp; do mount -t tmpfs tmpfs $folder; done
mount --mkdir --no-canonicalize --rbind . "$PWD"
cd "$PWD"
export CONTAINERS_CONF=/run/containers.conf CONTAINERS_STORAGE_CONF=/run/storage.conf
export BUILDAH_ISOLATION=chroot
printf '[network]\\nnetwork_config_dir = "/run/networks"\\n' >$CONTAINERS_CONF
printf '[storage]\\ndriver = "overlay"\\ngraphroot = "/var/lib/images"\\nrunroot = "/run/images"\\n' \\
  >$CONTAINERS_STORAGE_CONF

base=$(buildah from scratch)
cp -a "$BASE/." "$(buildah mount "$base")"
buildah config --env PATH=/usr/sbin:/usr/bin "$base"
buildah commit --quiet "$base" "$(sed -n 's/^FROM .* \\(.*\\) AS parts$/\\1/p' container/Containerfile)"
rm -rf "$OUT"
deno task release --image --target "$TARGET" --out "$OUT"

container=$(buildah from --pull-never "docker-archive:$(ls "$OUT"/*-image.tar)")
files=$(buildah mount "$container")
cp -a "$files" "$OUT/image"
[ "$TARGET" = x86_64 ] || exit 0

buildah config --entrypoint '["sleep", "infinity"]' "$container"
buildah commit --quiet "$container" "docker-archive:$OUT/pause.tar:${PAUSE_IMAGE}"

cp --remove-destination "$KUBE_PROXY" "$files/usr/local/bin/kube-proxy"
for name in iptables iptables-save iptables-restore ip6tables ip6tables-save ip6tables-restore; do
  ln -s xtables-legacy-multi "$files/usr/sbin/$name"
done
buildah commit --quiet "$container" "docker-archive:$OUT/kube-proxy.tar:${KUBE_PROXY_IMAGE}"
`;

/** Also leaves the image's files in image/, and for x86_64 the pause and kube-proxy archives. */
export function releaseWithImage(target, out) {
  const unshare = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"];
  const env = { BASE: rootPath("bare"), KUBE_PROXY: kubeBinary("kube-proxy") };
  return retried("The image's build", () =>
    must([...unshare, "sh", "-ec", RELEASE], {
      cwd: ROOT,
      env: { ...env, TARGET: target, OUT: out },
      timeoutMs: 900_000,
    }));
}
