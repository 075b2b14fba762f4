import manifest from "../../deno.json" with { type: "json" };

export interface Build {
  readonly version: string;
  readonly commit: string;
}

/** The build prepends `EDGEPROXY_BUILD` to the bundle. A run from source does not have it. */
export const BUILD: Build = (globalThis as { EDGEPROXY_BUILD?: Build }).EDGEPROXY_BUILD ??
  { version: manifest.version, commit: "unknown" };
