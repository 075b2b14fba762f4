/** Which libnftables is installed, for anyone who asks: it needs no privileges. */

import { Libnftables } from "../../kernel/nftables/libnftables.ts";
import { describeError } from "../../log/mod.ts";

const NOT_INSTALLED = "not installed";
const UNKNOWN = "installed, version unknown";

export async function installedLibrary(): Promise<string> {
  if (Deno.build.os !== "linux") return NOT_INSTALLED;
  try {
    const library = Libnftables.open();
    return await library.version().catch(versionInLoadedFile).finally(() =>
      library[Symbol.dispose]()
    );
  } catch (error) {
    return describeError(error).startsWith("Cannot load") ? NOT_INSTALLED : UNKNOWN;
  }
}

/** The library tells its version only in a listing, which needs NET_ADMIN. Its file has it too. */
async function versionInLoadedFile(): Promise<string> {
  const [path] = /\/.*\/libnftables\.so.*/.exec(await Deno.readTextFile("/proc/self/maps")) ?? [];
  if (!path) return UNKNOWN;
  const strings = new TextDecoder("latin1").decode(await Deno.readFile(path)).split("\0");
  const versions = new Set(strings.filter((each) => /^\d+\.\d+\.\d+(?:\.\d+)?$/.test(each)));
  return versions.size === 1 ? [...versions][0] : UNKNOWN;
}
