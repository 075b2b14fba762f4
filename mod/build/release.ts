/** `deno task release`: writes the tarball, the packages, the SBOM and optionally the image. */
import { configError } from "../log/mod.ts";
import { findImageBuilder, k3sManifest, writeImage } from "./container.ts";
import { parseOptions } from "./options.ts";
import { writePackages } from "./packages.ts";
import { buildProgram, VERSION } from "./program.ts";
import { checksums, copyInto, filesUnder, writeInto } from "./release_files.ts";
import { billOfMaterials, bundledPackages, thirdPartyLicences } from "./third_party.ts";
import { CHECKOUT, run, runScript, stagingFolder, tryRun } from "./tools.ts";

const SBOM = "edgeproxy.cdx.json";
const K3S_MANIFEST = "container/k3s/edgeproxy.yaml";

async function commitTime(): Promise<Date> {
  const seconds = Deno.env.get("SOURCE_DATE_EPOCH") ||
    (await tryRun("git", ["log", "-1", "--format=%ct"])).stdout.trim();
  if (/^\d{0,10}$/.test(seconds)) return new Date(Number(seconds) * 1000);
  throw configError(
    `SOURCE_DATE_EPOCH is "${seconds}"`,
    "Give whole seconds since 1970, or unset it",
  );
}

async function addSupportingFiles(folder: string, scratch: string, time: Date): Promise<void> {
  const files = ["systemd/", "container/", "docs/"].flatMap((each) => filesUnder(CHECKOUT, each))
    .filter((file) => !/^systemd\/.*\.sh$/.test(file));
  for (const file of ["LICENSE", "CHANGELOG.md", ...files]) {
    await copyInto(`${folder}/${file}`, `${CHECKOUT}/${file}`);
  }
  await copyInto(`${folder}/install.sh`, `${CHECKOUT}/systemd/install.sh`);
  await Deno.chmod(`${folder}/install.sh`, 0o755);
  await writeInto(`${folder}/${K3S_MANIFEST}`, k3sManifest());
  const bundled = await bundledPackages(scratch);
  await writeInto(`${folder}/THIRD-PARTY-LICENSES`, await thirdPartyLicences(bundled));
  await writeInto(`${folder}/${SBOM}`, await billOfMaterials(bundled, scratch, time));
  await writeInto(`${folder}/SHA256SUMS`, await checksums(folder, filesUnder(folder)));
}

/** The flags keep the builder's clock, user, umask and file order out of the archive. */
async function writeTarball(parent: string, name: string, time: Date): Promise<string> {
  await run("tar", [
    ...["--format=gnu", "--sort=name", `--mtime=@${time.getTime() / 1000}`],
    ...["--owner=0", "--group=0", "--numeric-owner", "--mode=u=rwX,go=rX,a-s"],
    ...["--use-compress-program=gzip -n", "-cf", `${name}.tar.gz`, name],
  ], { cwd: parent });
  return `${name}.tar.gz`;
}

await runScript(async () => {
  const options = parseOptions(Deno.args, "release");
  const { architecture } = options;
  const imageBuilder = options.image && await findImageBuilder();
  const time = await commitTime();
  await using staging = await stagingFolder(options.folder);
  const folder = staging.path;
  const form = await buildProgram({ ...options, folder: `${folder}/content` });
  const name = `edgeproxy-${VERSION}-${architecture}-${form}`;
  const content = `${folder}/${name}`;
  await Deno.rename(`${folder}/content`, content);
  await addSupportingFiles(content, folder, time);

  const loose = { [`edgeproxy-${VERSION}.cdx.json`]: SBOM, "edgeproxy-k3s.yaml": K3S_MANIFEST };
  for (const [file, source] of Object.entries(loose)) {
    await copyInto(`${folder}/${file}`, `${content}/${source}`);
  }
  const files = [
    await writeTarball(folder, name, time),
    ...await writePackages({ content, architecture, form, time }, folder),
    ...imageBuilder ? [await writeImage(imageBuilder, content, architecture, folder)] : [],
    ...Object.keys(loose),
  ];
  for (const file of files) {
    const checksum = await checksums(folder, [file]);
    await Deno.rename(`${folder}/${file}`, `${options.folder}/${file}`);
    await Deno.writeTextFile(`${options.folder}/${file}.sha256`, checksum);
    console.log(`Wrote ${options.folder}/${file}, and its .sha256`);
  }
});
