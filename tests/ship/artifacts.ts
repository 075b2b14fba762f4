/** What run.ts built for the tests. */
import project from "../../deno.json" with { type: "json" };
import { requireIsolation } from "../lab/isolation.ts";

export const VERSION = project.version;
export const IMAGE = `localhost/edgeproxy:${VERSION}`;

export function tarballIn(folder) {
  const { name } = [...Deno.readDirSync(folder)].find(({ name }) => name.endsWith(".tar.gz"));
  return `${folder}/${name}`;
}

export function formOf(tarball) {
  return tarball.match(/-(compiled|portable)\.tar\.gz$/)[1];
}

export function artifacts() {
  requireIsolation();
  const work = Deno.env.get("EDGEPROXY_SHIP");
  if (!work) throw new Error("Start this test with `deno task test:ship FILE`");
  return { work, tarball: tarballIn(work), release: `${work}/release`, imageRoot: `${work}/image` };
}
