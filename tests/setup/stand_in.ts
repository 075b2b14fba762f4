/** A folder with fakes of /proc and /sys, since some of the real settings are machine-wide. */
import assert from "node:assert/strict";
import { parseCommandLine } from "../../mod/cli/command_line.ts";
import { loadSettings } from "../../mod/config/load.ts";
import { SCHEMA } from "../../mod/features.ts";
import { requireIsolation } from "../lab/mod.ts";

export const CONNTRACK = "proc/sys/net/netfilter/nf_conntrack_";
export const HASH_SIZE = "sys/module/nf_conntrack/parameters/hashsize";

const FRESH_NODE = {
  "proc/sys/kernel/osrelease": "6.1.0-28-amd64",
  "sys/devices/system/cpu/online": "0-5,8-9",
  "proc/sys/net/ipv4/ip_forward": 0,
  "proc/sys/net/ipv6/conf/all/forwarding": 0,
  "proc/sys/net/bridge/bridge-nf-call-iptables": 0,
  "proc/sys/net/bridge/bridge-nf-call-ip6tables": 0,
  [HASH_SIZE]: 16384,
  [`${CONNTRACK}buckets`]: 16384,
  [`${CONNTRACK}max`]: 65536,
  [`${CONNTRACK}tcp_timeout_established`]: 432000,
  [`${CONNTRACK}tcp_timeout_close_wait`]: 60,
  [`${CONNTRACK}tcp_be_liberal`]: 0,
  [`${CONNTRACK}udp_timeout`]: 30,
  [`${CONNTRACK}udp_timeout_stream`]: 120,
};

export const NO_BRIDGE_NETFILTER = {
  "proc/sys/net/bridge/bridge-nf-call-iptables": undefined,
  "proc/sys/net/bridge/bridge-nf-call-ip6tables": undefined,
};

export class FakeHost {
  root = Deno.makeTempDirSync();
  #path = Deno.env.get("PATH");
  #files = [];

  /** `files` override those of a fresh node. A value of undefined leaves the file out. */
  constructor(files = {}) {
    requireIsolation();
    for (const [path, value] of Object.entries({ ...FRESH_NODE, ...files })) {
      if (value !== undefined) this.write(path, value);
    }
    // The kernel shows the hash size under both names.
    Deno.removeSync(`${this.root}/${CONNTRACK}buckets`);
    Deno.symlinkSync(`${this.root}/${HASH_SIZE}`, `${this.root}/${CONNTRACK}buckets`);
    this.modprobe("exit 1");
    Deno.env.set("PATH", `${this.root}/bin:${this.#path}`);
  }

  write(path, value) {
    Deno.mkdirSync(`${this.root}/${path}`.replace(/\/[^/]*$/, ""), { recursive: true });
    Deno.writeTextFileSync(`${this.root}/${path}`, `${value}\n`);
    this.#files.push(path);
  }

  read(path) {
    return Deno.readTextFileSync(`${this.root}/${path}`).trim();
  }

  snapshot() {
    return Object.fromEntries(this.#files.map((path) => [path, this.read(path)]));
  }

  /** Installs a fake modprobe. `script` runs in the fake root, with the modules as arguments. */
  modprobe(script) {
    this.write("modprobe.log", "");
    this.write(
      "bin/modprobe",
      `#!/bin/sh\ncd ${this.root}; shift; echo "$@" >>modprobe.log\n${script}`,
    );
    Deno.chmodSync(`${this.root}/bin/modprobe`, 0o755);
  }

  get modulesAskedFor() {
    return this.read("modprobe.log").split(/\s+/).filter(Boolean);
  }

  settings(...flags) {
    const args = [`--state-dir=${this.root}/state`, "--oom-score-adj=0", ...flags];
    return loadSettings(SCHEMA, parseCommandLine(args).settingFlags, () => undefined).settings;
  }

  [Symbol.dispose]() {
    Deno.env.set("PATH", this.#path);
    Deno.removeSync(this.root, { recursive: true });
  }
}

/** Returns the messages and fixes of the findings that have this status. */
export function messagesOf(findings, status) {
  return findings.filter((each) => each.status === status)
    .map(({ message, fix = "" }) => `${message} ${fix}`).join("\n");
}

/** A wrapper that runs a command after `mounts`, in a mount namespace of its own. */
export function withMounts(mounts) {
  return ["unshare", "--mount", "sh", "-ec", `${mounts}; exec "$@"`, "sh"];
}

export const READ_ONLY_SYSCTLS = withMounts("mount --bind -o ro /proc/sys /proc/sys");
export const NET_ADMIN_ONLY = ["setpriv", "--bounding-set=-all,+net_admin", "--no-new-privs"];
export const NO_CAPABILITIES = ["setpriv", "--bounding-set=-all", "--no-new-privs"];

/** Runs an edgeproxy command that must succeed, and returns its output. */
export async function mustRun(lab, args, options) {
  const { code, output } = await lab.agent.run(args, options);
  assert.equal(code, 0, output);
  return output;
}
