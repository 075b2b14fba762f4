import assert from "node:assert/strict";
import { must, ROOT, run, service } from "../lab/mod.ts";
import { artifacts, formOf, VERSION } from "./artifacts.ts";
import { manifestOf } from "./machine.ts";

const { work, release, tarball } = artifacts();

/** A cache that has the packages and the bundler, and no compile runtime. */
async function cacheWithoutRuntime() {
  const { denoDir } = JSON.parse(await must([Deno.execPath(), "info", "--json"]));
  const cache = Deno.makeTempDirSync();
  const script = 'mkdir dl; ln -s "$0/npm" .; ln -s "$0"/dl/esbuild-* dl';
  await must(["sh", "-ec", script, denoDir], { cwd: cache });
  return cache;
}

const cache = await cacheWithoutRuntime();

async function build(flags = [], settings = [], out = Deno.makeTempDirSync()) {
  const env = ["env", "-u", "DENORT_BIN", `DENO_DIR=${cache}`, ...settings];
  const task = [Deno.execPath(), "task", "build", "--out", out, ...flags];
  return { out, ...await run([...env, ...task], { cwd: ROOT }) };
}

const namesIn = (folder) => [...Deno.readDirSync(folder)].map(({ name }) => name).sort();

Deno.test("with no compile runtime the build says so, and writes the portable form", async () => {
  const { code, output, out } = await build();
  assert.equal(code, 0, output);
  assert.match(output, /Cannot use deno compile: .*denort.*portable form/);
  assert.deepEqual(namesIn(out), ["controller.js", "deno", "edgeproxy", "edgeproxy.js"]);
});

Deno.test("--require-compiled makes that an error, and writes nothing", async () => {
  const { code, output, out } = await build(["--require-compiled"]);
  assert.equal(code, 1);
  assert.match(output, /DENORT_BIN/);
  assert.deepEqual(namesIn(out), []);
});

// With deno standing in for denort the result is not a working edgeproxy, so it is only read.
Deno.test("deno compile accepts the bundle and its flags, and embeds it in DENORT_BIN", async () => {
  const { out } = await build(["--portable"]);
  const bundles = ["edgeproxy", "controller"].map((name) => Deno.readFileSync(`${out}/${name}.js`));
  const { code, output } = await build([], [`DENORT_BIN=${Deno.execPath()}`], out);
  assert.equal(code, 0, output);
  assert.match(output, /the compiled form/);
  assert.deepEqual(namesIn(out), ["edgeproxy"]);
  const binary = Buffer.from(Deno.readFileSync(`${out}/edgeproxy`));
  for (const bundle of bundles) assert.ok(binary.includes(bundle));
});

Deno.test("a release whose compiled binary is not edgeproxy fails its smoke test", async () => {
  const out = Deno.makeTempDirSync();
  const { code, output } = await run([Deno.execPath(), "task", "release", "--out", out], {
    cwd: ROOT,
    env: { DENORT_BIN: Deno.execPath() },
  });
  assert.equal(code, 1);
  assert.match(output, /--version did not print/);
  assert.deepEqual(namesIn(out), []);
});

Deno.test("a DENORT_BIN that is not there is an error, not a reason to fall back", async () => {
  const { code, output } = await build([], ["DENORT_BIN=/nowhere/denort"]);
  assert.equal(code, 1);
  assert.match(output, /\/nowhere\/denort/);
});

Deno.test("--target aarch64 builds for Arm, and an unknown target is refused", async () => {
  const folder = `${work}/aarch64`;
  const executable = namesIn(folder).includes("deno") ? "deno" : "edgeproxy";
  const elf = Buffer.from(Deno.readFileSync(`${folder}/${executable}`));
  const EM_AARCH64 = 183;
  assert.equal(elf.readUInt16LE(18), EM_AARCH64);

  const { code, output } = await build(["--target", "riscv64"]);
  assert.equal(code, 2);
  assert.match(output, /x86_64 or --target aarch64/);
});

Deno.test(`--version of the ${formOf(tarball)} form names all four versions`, async () => {
  const output = await must([`${release}/edgeproxy`, "--version"]);
  assert.ok(output.includes(`edgeproxy ${VERSION}`), output);
  assert.match(output, /commit [0-9a-f]{12}.*\nDeno 2\.9\.6\nlibnftables 1\.\d+\.\d+/);
});

Deno.test("the program runs through links, with no environment, beside a broken project", async () => {
  const cwd = Deno.makeTempDirSync({ prefix: "with space " });
  for (const name of ["deno.json", "package.json", "deno.lock"]) {
    Deno.writeTextFileSync(`${cwd}/${name}`, "{ not JSON");
  }
  const web = service("web", { clusterIP: "10.96.0.77" });
  Deno.writeTextFileSync(`${cwd}/web.json`, manifestOf(web));
  Deno.symlinkSync(`${release}/edgeproxy`, `${cwd}/first`);
  Deno.symlinkSync("first", `${cwd}/kube-proxy`);
  const before = [namesIn(cwd), namesIn(release)];

  for (const environment of [["PATH="], [`HOME=${cwd}`]]) {
    const render = ["./kube-proxy", "render", "--manifests", "web.json"];
    const { code, stdout, stderr } = await run(["env", "-i", ...environment, ...render], { cwd });
    assert.equal(code, 0, stderr);
    assert.match(stdout, /10\.96\.0\.77/);
  }
  assert.deepEqual([namesIn(cwd), namesIn(release)], before);
});
