/** The container image, as an archive that containerd and k3s import. */
import { OperatorError } from "../log/mod.ts";
import { VERSION } from "./program.ts";
import { type Architecture, DEBIAN_ARCHITECTURES } from "./target.ts";
import { isInstalled, run } from "./tools.ts";

const IMAGE = `localhost/edgeproxy:${VERSION}`;

export async function findImageBuilder(): Promise<string> {
  for (const tool of ["buildah", "podman"]) {
    if (await isInstalled(tool)) return tool;
  }
  throw new OperatorError("--image needs buildah or podman, and neither is installed", {
    fix: "Install one, or build container/Containerfile in the unpacked tarball with another tool",
  });
}

/** `content` is what the tarball holds. Returns the archive's name. */
export async function writeImage(
  builder: string,
  content: string,
  architecture: Architecture,
  folder: string,
): Promise<string> {
  const name = `edgeproxy-${VERSION}-${architecture}-image.tar`;
  await run(builder, [
    ...["build", `--platform=linux/${DEBIAN_ARCHITECTURES[architecture]}`],
    // Debian 12's buildah would take the target's.
    `--build-arg=BUILDPLATFORM=linux/${DEBIAN_ARCHITECTURES[Deno.build.arch]}`,
    ...["--file=container/Containerfile", `--tag=${IMAGE}`, "."],
  ], { cwd: content });
  await run(builder, ["push", "--quiet", IMAGE, `docker-archive:${name}:${IMAGE}`], {
    cwd: folder,
  });
  return name;
}
