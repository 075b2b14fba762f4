import assert from "node:assert/strict";
import { checkUsage, knownCommand, parseCommandLine } from "../../mod/cli/command_line.ts";
import { COMMANDS } from "../../mod/cli/commands.ts";
import { helpText } from "../../mod/cli/help.ts";
import { SCHEMA } from "../../mod/features.ts";
import { config, folder, settings, write } from "../config/support.ts";
import { edgeproxyCommand, ROOT, run } from "../lab/mod.ts";

const edgeproxy = (...args) => run([...edgeproxyCommand(), ...args]);

function accept(line) {
  const parsed = parseCommandLine(line.split(" ").slice(1));
  const command = knownCommand(parsed.commandName ?? "run");
  checkUsage(command, parsed);
  return command.name;
}

Deno.test("each help fits 80 columns, and has an example, then everyday flags, then the rest", () => {
  for (const command of [undefined, ...COMMANDS]) {
    const help = helpText(command);
    assert.deepEqual(help.split("\n").filter((line) => line.length > 80), []);
    assert.match(help, /Examples:\n {2}.*edgeproxy.*Everyday.*--manifests.*compat.*--ipvs-sch/s);
    for (const { flag } of SCHEMA.all) assert.ok(!flag || help.includes(`--${flag}`), flag);
    for (const { flag, hidden } of command?.flags ?? []) {
      assert.equal(help.includes(`  --${flag}`) || help.includes(`, --${flag}`), !hidden, flag);
    }
  }
});

Deno.test("the help sets each command's name apart from its summary", () => {
  const rows = helpText().split("\n").map((line) => line.trim().split(/ {2,}/).join("|"));
  for (const { name, summary } of COMMANDS) assert.ok(rows.includes(`${name}|${summary}`), name);
});

Deno.test("every example is a command line that its command accepts", () => {
  assert.ok(COMMANDS.length);
  for (const { name, examples } of COMMANDS) {
    for (const example of examples) {
      assert.equal(accept(/edgeproxy[^|>#]*/.exec(example)[0].trim()), name, example);
    }
  }
});

Deno.test("flags may come before their command, but not with another", () => {
  assert.equal(accept("edgeproxy --dry-run --config x setup"), "setup");
  assert.equal(accept("edgeproxy --init-only --dry-run"), "setup");
  assert.throws(() => accept("edgeproxy --dry-run"), /--dry-run is a flag of setup.*, not of run/);
  assert.throws(() => accept("edgeproxy render web"), /render has no use for "web"/);
  assert.throws(() => accept("edgeproxy rendr"), { fix: "Did you mean render?" });
});

Deno.test("help goes to standard output, even beside a missing file", async () => {
  const { code, stdout, stderr } = await edgeproxy("setup", "--config=/missing", "-h");
  assert.deepEqual([code, stderr], [0, ""]);
  assert.match(stdout, /^Usage: edgeproxy setup/);
});

Deno.test("an unknown flag or a bad value is one line and status 2", async () => {
  const unknown = await edgeproxy("--frobnicate");
  assert.deepEqual([unknown.code, unknown.stdout], [2, ""]);
  assert.equal(unknown.stderr, "edgeproxy: Unknown flag --frobnicate. See edgeproxy --help\n");
  const bad = await edgeproxy(config("clusterCIDR: 10.0.0.0/33"), "--logging-format=json");
  assert.equal(bad.code, 2);
  assert.match(JSON.parse(bad.stderr).msg, /\.conf: clusterCIDR cannot be "10.0.0.0\/33". Give/);
});

Deno.test("--version names the build and Deno, with no privileges too", async () => {
  const { stdout } = await run([
    "setpriv",
    "--bounding-set=-all",
    ...edgeproxyCommand(),
    "--version",
  ]);
  assert.match(stdout, /^edgeproxy \d\S+\ncommit \S+\nDeno \d\S+\n$/);
  const raw = JSON.parse((await edgeproxy("--version=raw")).stdout);
  assert.deepEqual(Object.keys(raw), ["version", "commit", "deno"]);
  assert.ok(stdout.endsWith(`Deno ${raw.deno}\n`));
});

Deno.test("--write-config-to writes the settings, logs only warnings and starts nothing", async () => {
  const path = `${folder}/written.yaml`;
  const { code, stderr } = await edgeproxy(config("mod: x"), "-v=4", "--write-config-to", path);
  assert.equal(code, 0);
  assert.match(stderr, /^.* WARNING .*Did you mean mode\?\n.*Wrote the configuration.*\n$/);
  assert.equal(settings(`--config=${path}`).log.verbosity, 4);
});

Deno.test("on another system, a command that needs the kernel gives one clear error", async () => {
  const script = write(`
    Object.defineProperty(Deno, "build", { value: { ...Deno.build, os: "darwin" } });
    const { main } = await import("${ROOT}/mod/cli/program.ts");
    Deno.exit(await main(["setup", "--dry-run"]));`);
  const deno = [Deno.execPath(), "run", "-A", "--ext=js", `--config=${ROOT}/deno.json`];
  const { code, output } = await run([...deno, script]);
  assert.equal(code, 1);
  assert.match(output, /^edgeproxy: .*setup needs Linux, and this is darwin.*\n$/);
});
