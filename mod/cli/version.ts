import { BUILD } from "../config/build_info.ts";

export function versionText(asJson: boolean): string {
  const { version, commit } = BUILD;
  const deno = Deno.version.deno;
  if (asJson) return JSON.stringify({ version, commit, deno });
  return `edgeproxy ${version}\ncommit ${commit}\nDeno ${deno}`;
}
