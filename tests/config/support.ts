import assert from "node:assert/strict";
import { parseCommandLine } from "../../mod/cli/command_line.ts";
import { loadSettings } from "../../mod/config/load.ts";
import { SCHEMA } from "../../mod/features.ts";
import { describeError, OperatorError } from "../../mod/log/operator_error.ts";

export const HEADER =
  "apiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\n";

export const folder = Deno.makeTempDirSync({ prefix: "edgeproxy-config-" });
addEventListener("unload", () => Deno.removeSync(folder, { recursive: true }));
let files = 0;

export function write(content) {
  const path = `${folder}/${files++}.conf`;
  Deno.writeFileSync(
    path,
    typeof content === "string" ? new TextEncoder().encode(content) : content,
  );
  return path;
}

/** Writes a configuration file with these fields, and returns the flag that names it. */
export function config(yaml) {
  return `--config=${write(HEADER + yaml)}`;
}

export function load(args, env = {}) {
  const environment = {
    STATE_DIRECTORY: `${folder}/none`,
    RUNTIME_DIRECTORY: `${folder}/none`,
    ...env,
  };
  return loadSettings(SCHEMA, parseCommandLine(args).settingFlags, (name) => environment[name]);
}

export function settings(...args) {
  return load(args).settings;
}

export function notes(level, ...args) {
  return load(args).notes.filter((note) => note.level === level).map((note) => note.message);
}

/** Returns the message with which these arguments are refused. */
export function refusal(...args) {
  try {
    load(args);
  } catch (error) {
    assert.ok(error instanceof OperatorError, error);
    assert.equal(error.exitStatus, 2);
    return describeError(error);
  }
  assert.fail(`accepted: ${args.join(" ")}`);
}
