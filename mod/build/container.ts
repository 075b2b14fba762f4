/** Writes the files that run edgeproxy as a pod: the image archive and the manifest for k3s. */
import { load } from "js-yaml";
import { OperatorError } from "../log/mod.ts";
import { VERSION } from "./program.ts";
import { type Architecture, DEBIAN_ARCHITECTURES } from "./target.ts";
import { CHECKOUT, isInstalled, run } from "./tools.ts";

const IMAGE = `localhost/edgeproxy:${VERSION}`;
const K3S_CNI_FOLDER = "/var/lib/rancher/k3s/agent/etc/cni/net.d";

export async function findImageBuilder(): Promise<string> {
  for (const tool of ["buildah", "podman"]) {
    if (await isInstalled(tool)) return tool;
  }
  throw new OperatorError("--image needs buildah or podman, and neither is installed", {
    fix: "Install one, or build container/Containerfile in the unpacked tarball with another tool",
  });
}

/**
 * Builds the image from `content`, the unpacked tarball, and returns the name of an archive that
 * containerd and k3s can import.
 */
export async function writeImage(
  builder: string,
  content: string,
  architecture: Architecture,
  folder: string,
): Promise<string> {
  const name = `edgeproxy-${VERSION}-${architecture}-image.tar`;
  await run(builder, [
    ...["build", `--platform=linux/${DEBIAN_ARCHITECTURES[architecture]}`],
    // Debian 12's buildah would otherwise set BUILDPLATFORM to the target's platform.
    `--build-arg=BUILDPLATFORM=linux/${DEBIAN_ARCHITECTURES[Deno.build.arch]}`,
    ...["--file=container/Containerfile", `--tag=${IMAGE}`, "."],
  ], { cwd: content });
  await run(builder, ["push", "--quiet", IMAGE, `docker-archive:${name}:${IMAGE}`], {
    cwd: folder,
  });
  return name;
}

function read(path: string): string {
  return Deno.readTextFileSync(`${CHECKOUT}/container/${path}`);
}

/** k3s applies only plain manifests, so this joins the kustomize base and k3s's ConfigMap. */
export function k3sManifest(): string {
  const { resources } = load(read("base/kustomization.yaml")) as { resources: string[] };
  const others = resources.filter((file) => file !== "config_map.yaml");
  return [read("k3s/config_map.yaml"), ...others.map((file) => read(`base/${file}`))]
    .join("---\n")
    .replace("hostPath: { path: /etc/cni/net.d,", `hostPath: { path: ${K3S_CNI_FOLDER},`);
}
