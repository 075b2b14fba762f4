/**
 * Finds this node's pods and their addresses in libcni's result cache. That has one file for each
 * network of each sandbox. Files outlive a power failure, so those of earlier boots are filtered
 * out.
 */
import * as z from "zod/mini";
import { distinct, isUnicast, parseAddress } from "../../../rules/model/mod.ts";
import type { Sandbox } from "../../../rules/site/mod.ts";
import { attempt } from "../../async/mod.ts";
import { readTextFile } from "../../files/text_file.ts";
import { fileVersion } from "../../files/watch.ts";
import { describeError, OperatorError } from "../../log/mod.ts";

const MAX_FILES = 20_000;
const MAX_FILE_BYTES = 1024 * 1024;
/** This is what containerd and CRI-O call a pod's main interface. */
const MAIN_INTERFACE = "eth0";
/** The uptime is in whole seconds, so the time of the boot is not exact. */
const CLOCK_SLACK_MS = 2000;

const ENTRY = z.object({
  kind: z.literal("cniCacheV1"),
  containerId: z.string(),
  ifName: z.string(),
  netns: z.optional(z.string()),
  cniArgs: z.array(z.array(z.string())),
  result: z.object({
    interfaces: z.nullish(z.array(z.object({ sandbox: z.optional(z.string()) }))),
    ips: z.array(z.object({ address: z.string() })),
  }),
});

interface Entry extends Sandbox {
  readonly isMain: boolean;
  readonly netns?: string;
  readonly writtenAt: number;
  /** This is decided when the file is read, since the clock may jump later. */
  readonly seemsOfThisBoot: boolean;
}

export class CniCache {
  /** The files by name. One that does not describe a pod has no `entry`. */
  #files = new Map<string, { version: string; entry?: Entry }>();

  /**
   * `earlier` has the IDs of the sandboxes that a previous run found live in this boot. They still
   * count as of this boot if the clock has jumped since.
   */
  constructor(
    private readonly directory: string,
    private readonly earlier: readonly string[] = [],
  ) {}

  /** Returns the live sandboxes. No two have the same pod or address. Throws an OperatorError. */
  read(): Sandbox[] {
    try {
      this.#readChanged();
    } catch (cause) {
      // The runtime makes the folder with the first pod, and some runtimes never do.
      if (cause instanceof Deno.errors.NotFound) return [];
      throw cause instanceof OperatorError ? cause : this.#unreadable(cause);
    }
    const entries = [...this.#files.values()].flatMap(({ entry }) => entry ?? [])
      .filter(livenessTest(new Set(this.earlier)))
      .sort((a, b) => b.writtenAt - a.writtenAt);
    const [pods, taken] = [new Set<string>(), new Set<string>()];
    const sandboxes: Sandbox[] = [];
    // A runtime that fails to tear a sandbox down leaves its file, so the newest wins.
    for (const [id, networks] of Map.groupBy(entries, ({ id }) => id)) {
      const [{ uid, name }] = networks;
      if (pods.has(uid ?? name!)) continue;
      const addresses = distinct(
        networks.sort((a, b) => Number(b.isMain) - Number(a.isMain)).flatMap((e) => e.addresses),
      ).filter((address) => !taken.has(address));
      pods.add(uid ?? name!);
      for (const address of addresses) taken.add(address);
      sandboxes.push({ id, uid, name, addresses });
    }
    return sandboxes;
  }

  #readChanged(): void {
    const files = new Map<string, { version: string; entry?: Entry }>();
    for (const { name } of Deno.readDirSync(this.directory)) {
      if (files.size >= MAX_FILES) {
        throw new OperatorError(`${this.directory} has over ${MAX_FILES} files`, {
          fix: "Check that it is the CNI result cache, and delete the entries of earlier boots",
        });
      }
      const path = `${this.directory}/${name}`;
      const info = attempt(() => Deno.statSync(path));
      if (!info?.isFile) continue;
      const [version, known] = [fileVersion(info), this.#files.get(name)];
      files.set(
        name,
        known?.version === version ? known : { version, entry: readEntry(path, info) },
      );
    }
    this.#files = files;
  }

  #unreadable(cause: unknown): OperatorError {
    const fix = cause instanceof Deno.errors.PermissionDenied
      ? "Only root can read it: use the systemd units, or run as root with NET_ADMIN alone"
      : "Check that --pod-addresses names a folder";
    const message = `Cannot read the CNI cache in ${this.directory}: ${describeError(cause)}`;
    return new OperatorError(message, { fix, cause });
  }
}

/** A file may be half written, emptied by a power cut, or another program's. */
function readEntry(path: string, { mtime }: Deno.FileInfo): Entry | undefined {
  let json: unknown;
  try {
    json = JSON.parse(readTextFile(path, MAX_FILE_BYTES));
  } catch (error) {
    if ((error as Error).cause instanceof Deno.errors.PermissionDenied) {
      throw (error as Error).cause;
    }
  }
  const entry = ENTRY.safeParse(json).data;
  const [uid, namespace, pod] = ["K8S_POD_UID", "K8S_POD_NAMESPACE", "K8S_POD_NAME"]
    .map((wanted) => entry?.cniArgs.find(([key]) => key === wanted)?.[1] || undefined);
  const name = namespace && pod && `${namespace}/${pod}`;
  const addresses = (entry?.result.ips ?? [])
    .flatMap(({ address }) => parseAddress(address.split("/")[0]) ?? []).filter(isUnicast);
  if (!entry || !(uid ?? name) || !addresses.length) return undefined;

  const [writtenAt, now] = [Number(mtime), Date.now()];
  return {
    id: entry.containerId,
    uid,
    name,
    addresses,
    isMain: entry.ifName === MAIN_INTERFACE,
    // Before libcni 1.2 only the plugin's result names it.
    netns: entry.netns || entry.result.interfaces?.find(({ sandbox }) => sandbox)?.sandbox,
    writtenAt,
    seemsOfThisBoot: writtenAt > now - Deno.osUptime() * 1000 - CLOCK_SLACK_MS &&
      writtenAt < now + CLOCK_SLACK_MS,
  };
}

/**
 * A sandbox is live while the path of its network namespace exists, and no such path survives a
 * reboot. The file's time decides only if those paths are not visible, since a board without a
 * real-time clock may boot with any time.
 */
function livenessTest(earlier: ReadonlySet<string>): (entry: Entry) => boolean {
  const listings = new Map<string, ReadonlySet<string>>();
  return ({ id, netns, seemsOfThisBoot }) => {
    const isOfThisBoot = seemsOfThisBoot || earlier.has(id);
    // A path under /proc proves nothing, because process IDs are reused.
    if (!netns || netns.startsWith("/proc/")) return isOfThisBoot;
    const slash = netns.lastIndexOf("/");
    const folder = netns.slice(0, slash + 1);
    const names = listings.get(folder) ??
      new Set(attempt(() => Array.from(Deno.readDirSync(folder), ({ name }) => name)));
    listings.set(folder, names);
    return names.size ? names.has(netns.slice(slash + 1)) : isOfThisBoot;
  };
}
