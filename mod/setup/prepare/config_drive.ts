/** The node's name from an OpenStack config drive, recorded so that the agent need not mount. */
import * as z from "zod/mini";
import { recordedNodeNamePaths } from "../../config/node_name.ts";
import type { Settings } from "../../config/settings.ts";
import { findVolume } from "../../kernel/block_devices.ts";
import { withReadOnlyMount } from "../../kernel/mount.ts";
import type { KernelFiles } from "../../kernel/sysctl.ts";
import { OperatorError } from "../../log/mod.ts";
import { type Finding, reasonOf } from "../finding.ts";
import { isRecorded, record } from "./node_name_record.ts";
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
    const { message, mend } = error instanceof OperatorError ? error : {
      message: `Cannot record the node's name in ${path} (${reasonOf(error)})`,
      mend: "Make its folder writable, or name another with --state-dir",
    };
    return { check, status: "error", message, mend };
  }
}

function readNodeName(files: KernelFiles): string {
  const volume = findVolume(files, LABEL);
  if (!volume) {
    throw new OperatorError(`No block device that this process can read has the label ${LABEL}`, {
      mend: `Attach the config drive and run as root with the host's /dev, ${OTHERWISE}`,
    });
  }
  const { device, type } = volume;
  try {
    return withReadOnlyMount(device, type, (root) => nameInMetadata(`${root}/${METADATA}`, device));
  } catch (error) {
    if (error instanceof OperatorError) throw error;
    throw new OperatorError(`Cannot mount ${device} as ${type} (${reasonOf(error)})`, {
      mend: `It takes CAP_SYS_ADMIN, a kernel with ${type}, and no writable mount of the drive`,
    });
  }
}

/** OpenStack's cloud provider names a Node after its server; `hostname` is that name made legal. */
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
      mend: `Rebuild the config drive, ${OTHERWISE}`,
    });
  }
}
