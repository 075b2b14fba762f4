/** Builds the Containerfile with no registry, into archives that containerd imports. */
import { must } from "../lab/shell.ts";
import { retried } from "./retried.ts";
import { rootPath } from "./root_filesystems.ts";

export const PAUSE_IMAGE = "localhost/pause:1";

// Buildah's storage is in memory, in a mount namespace that ends with the script.
const BUILD = `
mount -t tmpfs tmpfs "$WORK/storage"
for folder in /run /var/lib /var/cache /var/tmp; do mount -t tmpfs tmpfs $folder; done
export CONTAINERS_CONF=/run/containers.conf
printf '[network]\\nnetwork_config_dir = "/run/networks"\\n' >$CONTAINERS_CONF
buildah() { command buildah --root "$WORK/storage" --storage-driver overlay "$@"; }

base=$(buildah from scratch)
cp -a "$BASE/." "$(buildah mount "$base")"
buildah config --env PATH=/usr/sbin:/usr/bin "$base"
buildah commit --quiet "$base" "$(sed -n 's/^FROM \\(.*\\) AS parts$/\\1/p' container/Containerfile)"
buildah bud --pull-never --isolation chroot -f container/Containerfile -t "$IMAGE" .
rm -rf "$WORK/image.tar" "$WORK/pause.tar" "$WORK/image"
buildah push --quiet "$IMAGE" "docker-archive:$WORK/image.tar:$IMAGE"

container=$(buildah from --pull-never "$IMAGE")
cp -a "$(buildah mount "$container")" "$WORK/image"
buildah config --entrypoint '["sleep", "infinity"]' "$container"
buildah commit --quiet "$container" "docker-archive:$WORK/pause.tar:${PAUSE_IMAGE}"
`;

/** Leaves image.tar, pause.tar, and the image's files in image/. */
export async function buildImage(work, release, name) {
  Deno.mkdirSync(`${work}/storage`, { recursive: true });
  const unshare = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"];
  await retried("The image's build", () =>
    must([...unshare, "nice", "sh", "-ec", BUILD], {
      cwd: release,
      env: { WORK: work, BASE: rootPath("bare"), IMAGE: name },
      timeoutMs: 600_000,
    }));
}
