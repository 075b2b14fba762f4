/** Checks the files that `deno task release` writes beside the tarball, for both architectures. */
import assert from "node:assert/strict";
import { basename } from "node:path";
import { must, ROOT, run } from "../lab/mod.ts";
import { which } from "../lab/shell.ts";
import { artifacts, fileIn, VERSION } from "./artifacts.ts";

const ELF_MACHINES = { x86_64: 62, aarch64: 183 };
const DEBIAN_NAMES = { x86_64: "amd64", aarch64: "arm64" };
const scratch = () => Deno.makeTempDirSync({ dir: artifacts().work });

const UNPACK = {
  deb: 'dpkg-deb --extract "$0" .',
  rpm: 'rpm2archive -n - <"$0" | tar -x',
};

for (const architecture of ["x86_64", "aarch64"]) {
  const built = artifacts(architecture);

  Deno.test(`the ${architecture} packages name it, and contain the tarball's program unstripped`, async () => {
    const field = await must(["dpkg-deb", "--field", built.deb, "Architecture"]);
    assert.equal(field.trim(), DEBIAN_NAMES[architecture]);
    const query = ["rpm", `--dbpath=${scratch()}`, "-qp", "--queryformat=%{ARCH}", built.rpm];
    assert.equal(await must(query), architecture);

    for (const [format, script] of Object.entries(UNPACK)) {
      const cwd = scratch();
      await must(["sh", "-ec", script, built[format]], { cwd });
      const folder = `${cwd}/usr/libexec/edgeproxy`;
      const names = [...Deno.readDirSync(folder)].map(({ name }) => name);
      for (const name of names) {
        await must(["cmp", `${folder}/${name}`, `${built.release}/${name}`]);
      }
      const elf = Deno.readFileSync(`${folder}/${names.includes("deno") ? "deno" : "edgeproxy"}`);
      assert.equal(Buffer.from(elf).readUInt16LE(18), ELF_MACHINES[architecture]);
    }
    await must(["sh", "-ec", "sha256sum -c *.sha256"], { cwd: built.dist });
  });
}

Deno.test("clones in other folders, with other umasks and time zones, give the same files", async () => {
  // The tests have no network to fetch the other architecture's runtime from.
  const runtimes = `${ROOT}/dist/.runtimes`;
  const script = `umask $2; git clone --quiet "file://$0" "$1"; cd "$1"
    mkdir dist; ln -s "${runtimes}" dist/
    for target in x86_64 aarch64; do TZ=$3 deno task release --target $target --out "$4"; done`;
  const sums = [];
  for (const clone of [["one", "022", "UTC"], ["another/with space", "077", "Asia/Tokyo"]]) {
    const out = scratch();
    await must(["sh", "-ec", script, ROOT, ...clone, out], { cwd: scratch(), timeoutMs: 400_000 });
    sums.push(await must(["sh", "-ec", "cat *.sha256"], { cwd: out }));
  }
  assert.equal(sums[0].match(/\.(deb|rpm|tar\.gz|json|yaml)$/gm).length, 8);
  assert.equal(sums[0], sums[1]);
});

Deno.test("another tool reads the SBOM, which has the runtime and each bundled package", async () => {
  const { dist, release } = artifacts();
  const sbom = fileIn(dist, ".cdx.json");
  await must(["cmp", sbom, `${release}/edgeproxy.cdx.json`]);
  const env = { SYFT_CHECK_FOR_APP_UPDATE: "false", HOME: scratch() };
  const read = JSON.parse(await must(["syft", "convert", sbom, "-o", "syft-json"], { env }));
  const listed = read.artifacts.filter(({ name }) => name !== "edgeproxy");
  const licences = Deno.readTextFileSync(`${release}/THIRD-PARTY-LICENSES`);
  assert.deepEqual(
    listed.map(({ name, version }) => `${name} ${version}`).sort(),
    Array.from(licences.matchAll(/^={80}\n(\S+ \S+)/gm), ([, id]) => id.toLowerCase()).sort(),
  );
  const { metadata, components } = JSON.parse(Deno.readTextFileSync(sbom));
  assert.equal(metadata.component["bom-ref"], `edgeproxy@${VERSION}`);
  assert.deepEqual(components.filter(({ hashes }) => !hashes).map(({ name }) => name), ["deno"]);
});

Deno.test("a builder with no packaging tools still gets a tarball, and is told what they are", async () => {
  const [bin, out] = [scratch(), scratch()];
  for (const name of ["deno", "git", "tar", "gzip"]) {
    Deno.symlinkSync(which(name), `${bin}/${name}`);
  }
  const release = (...flags) =>
    run([`${bin}/deno`, "task", "release", "--out", out, ...flags], {
      cwd: ROOT,
      env: { PATH: bin },
    });

  const refused = await release("--image");
  assert.equal(refused.code, 1);
  assert.match(refused.output, /needs buildah or podman/);
  const { code, output } = await release();
  assert.equal(code, 0, output);
  assert.match(output, /That needs unshare[^]*No \.deb .*dpkg-deb[^]*No \.rpm .*rpmbuild/);
  assert.equal(basename(fileIn(out, ".tar.gz")), basename(artifacts().tarball));
});

Deno.test("a SOURCE_DATE_EPOCH that is not in seconds is refused by name", async () => {
  const { code, output } = await run([Deno.execPath(), "task", "release", "--out", scratch()], {
    cwd: ROOT,
    env: { SOURCE_DATE_EPOCH: "2026-01-01" },
  });
  assert.equal(code, 2);
  assert.match(output, /SOURCE_DATE_EPOCH.*seconds since 1970/);
});
