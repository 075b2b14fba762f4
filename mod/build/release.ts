import { createHash } from "node:crypto";
import { dirname } from "node:path";
import { OperatorError } from "../log/mod.ts";
import { thirdPartyLicences } from "./licences.ts";
import { parseOptions } from "./options.ts";
import { buildProgram, VERSION } from "./program.ts";
import { CHECKOUT, run, runScript, stagingFolder, tryRun } from "./tools.ts";

const SMOKE_ADDRESS = "10.96.0.77";
const SMOKE_SERVICE = {
  apiVersion: "v1",
  kind: "Service",
  metadata: { name: "smoke" },
  spec: { clusterIP: SMOKE_ADDRESS, ports: [{ port: 80 }] },
};

/** Paths from `root`, sorted. */
function filesUnder(root: string, folder = ""): string[] {
  return [...Deno.readDirSync(`${root}/${folder}`)]
    .filter(({ name }) => !name.startsWith("."))
    .flatMap(({ name, isDirectory }) =>
      isDirectory ? filesUnder(root, `${folder}${name}/`) : `${folder}${name}`
    )
    .sort();
}

async function checksums(folder: string, files: readonly string[]): Promise<string> {
  let lines = "";
  for (const file of files) {
    const hash = createHash("sha256").update(await Deno.readFile(`${folder}/${file}`));
    lines += `${hash.digest("hex")}  ${file}\n`;
  }
  return lines;
}

async function addCompanions(folder: string): Promise<void> {
  const files = ["systemd/", "container/", "docs/"].flatMap((each) => filesUnder(CHECKOUT, each))
    .filter((file) => file !== "systemd/install.sh");
  for (const file of ["LICENSE", ...files]) {
    await Deno.mkdir(dirname(`${folder}/${file}`), { recursive: true });
    await Deno.copyFile(`${CHECKOUT}/${file}`, `${folder}/${file}`);
  }
  await Deno.copyFile(`${CHECKOUT}/systemd/install.sh`, `${folder}/install.sh`);
  await Deno.chmod(`${folder}/install.sh`, 0o755);
}

/** Runs the very files that ship, with no environment. */
async function smokeTest(program: string, scratch: string): Promise<void> {
  const manifest = `${scratch}/smoke.json`;
  await Deno.writeTextFile(manifest, JSON.stringify(SMOKE_SERVICE));
  const checks: [string[], string][] = [
    [["--version"], `edgeproxy ${VERSION}`],
    [["render", "--manifests", manifest], SMOKE_ADDRESS],
  ];
  for (const [args, wanted] of checks) {
    const output = await run(program, args, { cwd: scratch, clearEnv: true });
    if (output.includes(wanted)) continue;
    throw new OperatorError(`The built program's ${args[0]} did not print "${wanted}"`, {
      mend: "If DENORT_BIN is set, check that it is denort, and not deno",
    });
  }
}

async function timestamp(): Promise<string> {
  return Deno.env.get("SOURCE_DATE_EPOCH") ||
    (await tryRun("git", ["log", "-1", "--format=%ct"])).stdout.trim() || "0";
}

/** Nothing of the builder reaches the archive: not its clock, user, umask or order of files. */
async function archive(parent: string, name: string): Promise<void> {
  await run("tar", [
    ...["--format=gnu", "--sort=name", `--mtime=@${await timestamp()}`],
    ...["--owner=0", "--group=0", "--numeric-owner", "--mode=u=rwX,go=rX,a-s"],
    ...["--use-compress-program=gzip -n", "-cf", `${name}.tar.gz`, name],
  ], { cwd: parent });
}

await runScript(async () => {
  const options = parseOptions(Deno.args);
  await using staging = await stagingFolder(options.folder);
  const content = `${staging.path}/content`;
  const form = await buildProgram({ ...options, folder: content });
  if (Deno.build.os === "linux" && options.architecture === Deno.build.arch) {
    await smokeTest(`${content}/edgeproxy`, staging.path);
    console.log(`Smoke-tested the ${form} form`);
  } else console.log(`Not smoke-tested: this machine cannot run ${options.architecture} Linux`);

  await addCompanions(content);
  const licences = await thirdPartyLicences(staging.path);
  await Deno.writeTextFile(`${content}/THIRD-PARTY-LICENSES`, licences);
  await Deno.writeTextFile(`${content}/SHA256SUMS`, await checksums(content, filesUnder(content)));

  const name = `edgeproxy-${VERSION}-${options.architecture}-${form}`;
  const tarball = `${name}.tar.gz`;
  await Deno.rename(content, `${staging.path}/${name}`);
  await archive(staging.path, name);
  const checksum = await checksums(staging.path, [tarball]);
  await Deno.rename(`${staging.path}/${tarball}`, `${options.folder}/${tarball}`);
  await Deno.writeTextFile(`${options.folder}/${tarball}.sha256`, checksum);
  console.log(`Wrote ${options.folder}/${tarball}, and its .sha256`);
});
