/** Checks the table of settings against the real kube-proxy and kubeadm. */
import assert from "node:assert/strict";
import { load as parseYaml } from "js-yaml";
import { PROGRAM_FLAGS } from "../../mod/cli/command_line.ts";
import { writeConfig } from "../../mod/cli/write_config.ts";
import { SCHEMA } from "../../mod/features.ts";
import { folder, load, notes, settings, write } from "../config/support.ts";
import { kubeBinary, must } from "../lab/mod.ts";

const kubeProxy = (...args) => must([kubeBinary("kube-proxy"), ...args]);
const behaviour = ({ configFile: _file, configz: _configz, ...rest }) => rest;
const noEffect = (...args) => notes("info", ...args).filter((note) => note.startsWith("No effect"));

Deno.test("every flag of kube-proxy --help is known, with its kind and default", async () => {
  const listed = [
    ...(await kubeProxy("--help")).matchAll(
      /^ {2}(?:-(\w), | {4})--([\w-]+)(?: (\S+))? {2}(.*)$/gm,
    ),
  ];
  assert.ok(listed.length > 50, `found only ${listed.length} flags`);
  for (const [, short, name, type, help] of listed) {
    const ours = [...SCHEMA.all, ...PROGRAM_FLAGS].find(({ flag }) => flag === name);
    assert.ok(ours, `--${name} is missing`);
    assert.equal(ours.short, short, name);
    assert.equal(
      !ours.type.placeholder,
      !type || type.endsWith("[=true]"),
      `is --${name} a switch`,
    );
    const [, byDefault] = /\(default "?([^"]*)"?\)$/.exec(help) ?? [];
    if (!byDefault) continue;
    load([`--${name}=${byDefault}`]);
    // These defaults differ: edgeproxy does not delay an isolated change, and never reads the ID
    // files.
    if (/min-sync-period|id-file/.test(name)) continue;
    assert.deepEqual(ours.default, ours.type.parse(byDefault), `the default of --${name}`);
  }
});

Deno.test("what kubeadm prints works as it is, with no warning", async () => {
  const printed = await must([
    kubeBinary("kubeadm"),
    ..."config print init-defaults --component-configs KubeProxyConfiguration".split(" "),
  ]);
  const file = `--config=${write(printed)}`;
  assert.deepEqual([...notes("warn", file), ...noEffect(file)], []);
  assert.deepEqual(
    behaviour(settings(file)),
    behaviour(settings("--kubeconfig=/var/lib/kube-proxy/kubeconfig.conf")),
  );
});

Deno.test("each flag sets the field that it sets in kube-proxy", async () => {
  const flags = `--bind-address=10.0.0.1 --bind-address-hard-fail --cluster-cidr=10.1.0.0/16
    --conntrack-max-per-core=1 --conntrack-min=2 --conntrack-tcp-be-liberal --oom-score-adj=7
    --conntrack-tcp-timeout-close-wait=3s --conntrack-tcp-timeout-established=4s
    --conntrack-udp-timeout=5s --conntrack-udp-timeout-stream=6s --hostname-override=n
    --detect-local-mode=BridgeInterface --pod-bridge-interface=br0 --kubeconfig=/k
    --healthz-bind-address=10.0.0.2:8 --metrics-bind-address=10.0.0.3:9 --masquerade-all
    --iptables-localhost-nodeports=false --iptables-masquerade-bit=10 --iptables-sync-period=12s
    --iptables-min-sync-period=11s --nodeport-addresses=0.0.0.0/1 -v=2 --logging-format=json`
    .split(/\s+/);
  const path = `${folder}/theirs.yaml`;
  await kubeProxy(...flags, `--write-config-to=${path}`);
  assert.deepEqual(behaviour(settings(`--config=${path}`)), behaviour(settings(...flags)));
  assert.deepEqual([...notes("warn", `--config=${path}`), ...noEffect(`--config=${path}`)], []);
});

Deno.test("a written configuration reads back the same, in edgeproxy and in kube-proxy", async () => {
  const given = settings("--proxy-mode=nftables", "--masquerade-all", "--offline-probes");
  const [ours, theirs] = [`${folder}/ours.yaml`, `${folder}/rewritten.yaml`];
  writeConfig(ours, given);
  assert.deepEqual({ ...settings(`--config=${ours}`), configFile: undefined }, given);
  await kubeProxy(`--config=${ours}`, `--write-config-to=${theirs}`);
  const rewritten = parseYaml(Deno.readTextFileSync(theirs));
  assert.deepEqual([rewritten.mode, rewritten.nftables.masqueradeAll], ["nftables", true]);
  assert.equal(rewritten.hostnameOverride, "", "one file must serve every node");
});
