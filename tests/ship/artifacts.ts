/** Finds the releases that run.ts built for the tests. */
import project from "../../deno.json" with { type: "json" };
import { requireIsolation } from "../lab/isolation.ts";

export const VERSION = project.version;
export const IMAGE = `localhost/edgeproxy:${VERSION}`;

export function fileIn(folder, ending) {
  const file = [...Deno.readDirSync(folder)].find(({ name }) => name.endsWith(ending));
  return file && `${folder}/${file.name}`;
}

export function formOf(tarball) {
  return tarball.match(/-(compiled|portable)\.tar\.gz$/)[1];
}

/**
 * `name` is "x86_64", "aarch64", "older" (this commit, dated long ago), "released" (the last
 * release) or "unpackaged" (an earlier one, which has only a tarball).
 */
export function artifacts(name = "x86_64") {
  requireIsolation();
  const work = Deno.env.get("EDGEPROXY_SHIP");
  if (!work) throw new Error("Start this test with `deno task test:ship PART`");
  const dist = `${work}/${name}`;
  return {
    work,
    dist,
    tarball: fileIn(dist, ".tar.gz"),
    deb: fileIn(dist, ".deb"),
    rpm: fileIn(dist, ".rpm"),
    image: fileIn(dist, "-image.tar"),
    /** The unpacked tarball and image. */
    release: `${dist}/release`,
    imageRoot: `${dist}/image`,
  };
}
