/**
 * Reads the node's name from an OpenStack config drive, and records it in a file so that the agent
 * does not have to mount the drive.
 */
import * as z from "zod/mini";
import { attempt } from "../async/mod.ts";
import { recordedNodeNamePaths } from "../config/node_name.ts";
import type { Settings } from "../config/settings.ts";
import type { KernelFiles } from "../linux/sysctl.ts";
import { findVolume, withReadOnlyMount } from "../linux/volumes.ts";
import { type Finding, reasonOf } from "../log/finding.ts";
import { OperatorError } from "../log/mod.ts";
import type { Mode } from "./tunables.ts";

const LABEL = "config-2";
const METADATA = "openstack/latest/meta_data.json";
const MAX_METADATA_BYTES = 4 << 20;
const NODE_NAME = /^[a-z0-9](?:[a-z0-9.-]{0,251}[a-z0-9])?$/;
const OTHERWISE = "or name the node with --hostname-override and drop --config-drive";

const Metadata = z.object({ name: z.nullish(z.string()), hostname: z.nullish(z.string()) });

export function recordNameFromConfigDrive(
  files: KernelFiles,
  { savedState, runtimeDirectory }: Settings,
  mode: Mode,
): Finding {
  const check = "config-drive";
  const [path] = recordedNodeNamePaths(savedState.directory, runtimeDirectory);
  try {
    const name = readNodeName(files);
    const what = `the node's name, ${name}, in ${path}`;
    if (isRecorded(path, name)) {
      return { check, status: "ok", message: `Already recorded ${what}` };
    }
    if (mode === "plan") return { check, status: "planned", message: `Record ${what}` };
    record(path, name);
    return { check, status: "changed", message: `Recorded ${what}` };
  } catch (error) {
    const { message, fix } = error instanceof OperatorError ? error : {
      message: `Cannot record the node's name in ${path} (${reasonOf(error)})`,
      fix: "Make its folder writable, or name another with --state-dir",
    };
    return { check, status: "error", message, fix };
  }
}

function readNodeName(files: KernelFiles): string {
  const volume = findVolume(files, LABEL);
  if (!volume) {
    throw new OperatorError(`No block device that this process can read has the label ${LABEL}`, {
      fix: `Attach the config drive and run as root with the host's /dev, ${OTHERWISE}`,
    });
  }
  const { device, type } = volume;
  try {
    return withReadOnlyMount(device, type, (root) => nameInMetadata(`${root}/${METADATA}`, device));
  } catch (error) {
    if (error instanceof OperatorError) throw error;
    throw new OperatorError(`Cannot mount ${device} as ${type} (${reasonOf(error)})`, {
      fix: `It needs CAP_SYS_ADMIN, a kernel with ${type}, and no writable mount of the drive`,
    });
  }
}

/**
 * Prefers `name`, since OpenStack's cloud provider names a Node after its server. `hostname` is the
 * same name made into a valid host name.
 */
function nameInMetadata(path: string, device: string): string {
  try {
    const { isFile, size } = Deno.statSync(path);
    if (!isFile || size > MAX_METADATA_BYTES) throw new Error("it is not a file of at most 4 MiB");
    const { data } = Metadata.safeParse(JSON.parse(Deno.readTextFileSync(path)));
    const name = [data?.name, data?.hostname].map((each) => each?.trim().toLowerCase() ?? "")
      .find((each) => NODE_NAME.test(each));
    if (!name) throw new Error('neither "name" nor "hostname" is a valid name for a Node');
    return name;
  } catch (error) {
    throw new OperatorError(`Cannot use ${METADATA} on ${device}: ${reasonOf(error)}`, {
      fix: `Rebuild the config drive, ${OTHERWISE}`,
    });
  }
}

/** Does not follow a link, since the agent's unprivileged user could have put one there. */
function isRecorded(path: string, name: string): boolean {
  const { isFile, size } = attempt(() => Deno.lstatSync(path)) ?? {};
  const fits = isFile === true && size === name.length + 1;
  return fits && attempt(() => Deno.readTextFileSync(path)) === `${name}\n`;
}

/**
 * Root writes this file into a folder that the agent's unprivileged user owns. So it creates a new
 * file and renames it, and never writes through a link that is already there.
 */
function record(path: string, name: string): void {
  const temporary = `${path}.${crypto.randomUUID()}`;
  // The agent must be able to read the file, whatever umask setup was started with.
  const mask = Deno.umask(0o022);
  try {
    Deno.mkdirSync(path.slice(0, path.lastIndexOf("/")), { recursive: true });
    using file = Deno.openSync(temporary, { write: true, createNew: true, mode: 0o644 });
    try {
      file.writeSync(new TextEncoder().encode(`${name}\n`));
      file.syncSync();
      Deno.renameSync(temporary, path);
    } catch (error) {
      Deno.removeSync(temporary);
      throw error;
    }
  } finally {
    Deno.umask(mask);
  }
}
