import { describeError } from "../../log/operator_error.ts";
import { BUILD } from "../build_info.ts";

const NOT_INSTALLED = "not installed";
const UNKNOWN = "installed, version unknown";

export async function versionText(asJson: boolean): Promise<string> {
  const { version, commit } = BUILD;
  const deno = Deno.version.deno;
  const libnftables = Deno.build.os === "linux" ? await libnftablesVersion() : NOT_INSTALLED;
  if (asJson) return JSON.stringify({ version, commit, deno, libnftables });
  return `edgeproxy ${version}\ncommit ${commit}\nDeno ${deno}\nlibnftables ${libnftables}`;
}

async function libnftablesVersion(): Promise<string> {
  const { Libnftables } = await import("../../kernel/nftables/libnftables.ts");
  let library;
  try {
    library = Libnftables.open();
  } catch (error) {
    return describeError(error).includes("libnftables.so") ? NOT_INSTALLED : UNKNOWN;
  }
  try {
    return await library.version();
  } catch {
    return await versionInLoadedFile().catch(() => UNKNOWN);
  } finally {
    library.close();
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
