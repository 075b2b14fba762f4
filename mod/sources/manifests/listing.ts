/** Which files a manifests path stands for, and a cheap way to tell that one has changed. */
import { compareText } from "../../../rules/model/mod.ts";
import { attempt } from "../../async/mod.ts";
import type { Steps } from "../../async/pacer.ts";
import { fileVersion } from "../../files/watch.ts";
import { configError } from "../../log/mod.ts";

/** File times are coarse: a second write this soon after the first may leave them as they were. */
const TIME_GRAIN_MS = 20;

export interface ListedFile {
  readonly path: string;
  /** Equal versions mean equal content. Absent where that cannot be told. */
  readonly version?: string;
}

/** Leaves out editors' and ConfigMaps' own files, which are hidden or end otherwise. */
export function isManifestName(name: string): boolean {
  return /^[^.#].*\.(?:ya?ml|json)$/i.test(name) && !/^kustomization\.ya?ml$/.test(name);
}

/** Sorted by name. Throws an OperatorError. */
export function* listFiles(root: string): Steps<ListedFile[]> {
  try {
    const info = Deno.statSync(root);
    // A pipe can be read only once.
    if (!info.isDirectory) return [{ path: root, version: info.isFile ? versionOf(info) : "pipe" }];
    const files: ListedFile[] = [];
    for (const { name } of Deno.readDirSync(root)) {
      if (isManifestName(name)) files.push(...listFile(`${root.replace(/\/+$/, "")}/${name}`));
      yield;
    }
    return files.sort((a, b) => compareText(a.path, b.path));
  } catch (cause) {
    const missing = cause instanceof Deno.errors.NotFound;
    const reason = missing ? "there is no such file or folder" : (cause as Error).message;
    throw configError(
      `Cannot read ${root}: ${reason}`,
      "Check the path given to --manifests, and that edgeproxy's user may read it",
      cause,
    );
  }
}

function listFile(path: string): ListedFile[] {
  const info = attempt(() => Deno.statSync(path));
  // Reading it will give the reason.
  if (!info) return [{ path }];
  return info.isFile ? [{ path, version: versionOf(info) }] : [];
}

function versionOf(info: Deno.FileInfo): string | undefined {
  return Math.abs(Date.now() - Number(info.ctime)) < TIME_GRAIN_MS ? undefined : fileVersion(info);
}
