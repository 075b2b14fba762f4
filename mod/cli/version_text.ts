import { OperatorError } from "../log/operator_error.ts";
import { BUILD } from "./version.ts";

export async function versionText(asJson: boolean): Promise<string> {
  const { version, commit } = BUILD;
  const deno = Deno.version.deno;
  const libnftables = await libnftablesVersion();
  if (asJson) return JSON.stringify({ version, commit, deno, libnftables });
  return `edgeproxy ${version}\ncommit ${commit}\nDeno ${deno}\nlibnftables ${libnftables}`;
}

async function libnftablesVersion(): Promise<string> {
  if (Deno.build.os !== "linux") return "not installed";
  const { Libnftables } = await import("../kernel/libnftables.ts");
  let library;
  try {
    library = Libnftables.open();
    return await library.version();
  } catch (error) {
    if (!library && error instanceof OperatorError) return "not installed";
    return "installed, version unknown";
  } finally {
    library?.close();
  }
}
