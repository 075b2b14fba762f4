/** Tests `deno task build`: its two forms, its fallback and its trial run. */
import assert from "node:assert/strict";
import { writePackages } from "../../mod/build/packages.ts";
import { writeProgram } from "../../mod/build/program.ts";
import { tryProgram } from "../../mod/build/trial.ts";
import { describeError } from "../../mod/log/mod.ts";
import { must, namesIn, ROOT, run, service } from "../lab/mod.ts";
import { artifacts, formOf, VERSION } from "./artifacts.ts";
import { manifestOf } from "./machine.ts";

const { release, tarball } = artifacts();

/** Returns a Deno cache that has the packages and the bundler, but not denort. */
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

Deno.test("with no compile runtime the build says so, and writes the portable form", async () => {
  const { code, output, out } = await build();
  assert.equal(code, 0, output);
  assert.match(output, /Cannot use deno compile: .*denort.*portable form/);
  assert.match(output, /Tried its start, FFI, a render, a packet through a Service/);
  assert.deepEqual(namesIn(out), ["controller.js", "deno", "edgeproxy", "edgeproxy.js"]);
});

Deno.test("--require-compiled makes that an error, and writes nothing", async () => {
  const { code, output, out } = await build(["--require-compiled"]);
  assert.equal(code, 1);
  assert.match(output, /DENORT_BIN/);
  assert.deepEqual(namesIn(out), []);
});

// With deno standing in for denort the result is not a working edgeproxy, so it is only read.
Deno.test("deno compile embeds the bundle with no code cache, and no packaging tool strips it out", async () => {
  const folder = Deno.makeTempDirSync();
  Deno.env.set("DENORT_BIN", Deno.execPath());
  const form = await writeProgram(folder, { architecture: "x86_64", folder, form: "compiled" })
    .finally(() => Deno.env.delete("DENORT_BIN"));
  assert.equal(form, "compiled");
  const binary = Buffer.from(Deno.readFileSync(`${folder}/edgeproxy`));
  for (const name of ["edgeproxy", "controller"]) {
    assert.ok(binary.includes(Deno.readFileSync(`${folder}/${name}.js`)));
  }
  assert.ok(binary.includes('"code_cache_key":null'));

  const out = Deno.makeTempDirSync();
  await must(["cp", "-r", `${release}/systemd`, `${release}/LICENSE`, folder]);
  const compiled = { content: folder, architecture: "x86_64", form, time: new Date(1e12) };
  const [deb, rpm] = await writePackages(compiled, out);
  for (const unpack of [`dpkg-deb --fsys-tarfile ${deb}`, `rpm2archive -n - <${rpm}`]) {
    const script = `${unpack} | tar -xO ./usr/libexec/edgeproxy/edgeproxy | cmp - "$0"`;
    await must(["sh", "-ec", script, `${folder}/edgeproxy`], { cwd: out });
  }
});

Deno.test("a compiled binary that is not edgeproxy fails the build, and the last good one stays", async () => {
  const { out } = await build(["--portable"]);
  const before = namesIn(out);
  const { code, output } = await build([], [`DENORT_BIN=${Deno.execPath()}`], out);
  assert.equal(code, 1);
  assert.match(output, /--version did not print[^]*DENORT_BIN/);
  assert.deepEqual(namesIn(out), before);
  assert.match(await must([`${out}/edgeproxy`, "--version"]), /^edgeproxy /);
});

Deno.test("a builder whose kernel is too old for the agent still builds, and is told what was not tried", async () => {
  const file = Deno.makeTempFileSync();
  Deno.writeTextFileSync(file, "5.4.0\n");
  const pretend = 'mount --bind "$0" /proc/sys/kernel/osrelease; exec "$@"';
  const wrapper = ["unshare", "--mount", "sh", "-ec", pretend, file];
  const { code, output } = await build(["--portable"], wrapper);
  assert.equal(code, 0, output);
  assert.match(output, /No packet was sent: Linux 5\.4\.0 is older than/);
});

/**
 * Each fault is a line of shell that runs before the real program, and the error that it must
 * cause.
 */
const FAULTS = {
  "renders nothing": ['[ "$1" != render ] || exit 0', /render did not print/],
  "runs, and makes no rules": [
    "case $1 in --manifests*) exec sleep 100; esac",
    /agent did nothing/,
  ],
  "has lost its controller": ['[ "$1" != controller ] || exit 1', /controller ended with status 1/],
};

for (const [fault, [line, verdict]] of Object.entries(FAULTS)) {
  Deno.test(`the trial fails a program that ${fault}`, async () => {
    const program = `${Deno.makeTempDirSync()}/edgeproxy`;
    const script = `#!/bin/sh\n${line}\nexec ${release}/edgeproxy "$@"\n`;
    Deno.writeTextFileSync(program, script, { mode: 0o755 });
    await assert.rejects(
      tryProgram(program, "x86_64", VERSION),
      (error) => verdict.test(describeError(error)),
    );
  });
}

Deno.test("a DENORT_BIN that is not there is an error, not a reason to fall back", async () => {
  const { code, output } = await build([], ["DENORT_BIN=/nowhere/denort"]);
  assert.equal(code, 1);
  assert.match(output, /\/nowhere\/denort/);
});

Deno.test("an unknown target is refused", async () => {
  const { code, output } = await build(["--target", "riscv64"]);
  assert.equal(code, 2);
  assert.match(output, /x86_64 or --target aarch64/);
});

Deno.test(`--version of the ${formOf(tarball)} form names its version, its commit and Deno`, async () => {
  const output = await must([`${release}/edgeproxy`, "--version"]);
  assert.ok(output.includes(`edgeproxy ${VERSION}`), output);
  assert.match(output, /commit [0-9a-f]{12}.*\nDeno 2\.9\.6/);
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
