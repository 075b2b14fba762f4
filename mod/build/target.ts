/** The architectures that edgeproxy is built for, and the `deno` binary for each. */
import { configError } from "../log/mod.ts";
import { DENO_VERSION } from "./runtime_flags.ts";
import { CHECKOUT, run } from "./tools.ts";

export type Architecture = "x86_64" | "aarch64";

const NPM_ARCHITECTURES = { x86_64: "x64", aarch64: "arm64" } as const;

/** Debian packages and container images use these names. */
export const DEBIAN_ARCHITECTURES = { x86_64: "amd64", aarch64: "arm64" } as const;

export function triple(architecture: Architecture): string {
  return `${architecture}-unknown-linux-gnu`;
}

/** Accepts an architecture or a target triple. */
export function parseTarget(target: string = Deno.build.arch): Architecture {
  for (const architecture of ["x86_64", "aarch64"] as const) {
    if (target === architecture || target === triple(architecture)) return architecture;
  }
  throw configError(`Cannot build for "${target}"`, "Use --target x86_64 or --target aarch64");
}

/** Returns the path of the pinned `deno`: the running one if it matches, or else one from npm. */
export async function pinnedDeno(architecture: Architecture): Promise<string> {
  if (Deno.build.target === triple(architecture) && Deno.version.deno === DENO_VERSION) {
    return Deno.execPath();
  }
  const name = `@deno/linux-${NPM_ARCHITECTURES[architecture]}-glibc@${DENO_VERSION}`;
  const cache = `${CHECKOUT}/dist/.runtimes/${architecture}-${DENO_VERSION}`;
  const path = `${cache}/package/deno`;
  if (await Deno.stat(`${cache}/unpacked`).catch(() => undefined)) return path;
  console.log(`Fetching ${name} with npm`);
  await Deno.mkdir(cache, { recursive: true });
  const archive = (await run("npm", ["pack", "--loglevel=error", name], { cwd: cache })).trim();
  await run("tar", ["-xzf", archive], { cwd: cache });
  await Deno.remove(`${cache}/${archive}`);
  await Deno.writeTextFile(`${cache}/unpacked`, "");
  return path;
}
