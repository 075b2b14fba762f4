/** Where the API server is, and how to sign in. */

/** A file is read anew for each use, since it may rotate. */
export type Material = { readonly text: string } | { readonly path: string };

export interface ExecPlugin {
  readonly apiVersion: string;
  readonly command: string;
  readonly args: readonly string[];
  readonly env: Readonly<Record<string, string>>;
  readonly installHint?: string;
  /** The cluster's details, for a plugin that asks for them. */
  readonly clusterInfo?: Readonly<Record<string, unknown>>;
}

export interface Access {
  /** URLs with no trailing slash, in the order to try them. */
  readonly servers: readonly string[];
  readonly authority?: Material;
  readonly serverName?: string;
  readonly insecure?: boolean;
  readonly proxyUrl?: string;
  readonly uncompressed?: boolean;
  readonly certificate?: Material;
  readonly key?: Material;
  readonly token?: Material;
  /** Stands in for a token file that cannot be read. */
  readonly spareToken?: string;
  readonly plugin?: ExecPlugin;
  /** For basic authentication and impersonation. */
  readonly headers?: Readonly<Record<string, string>>;
}

/** Anything else would fail as a header, with a message that quotes it. */
export function usableToken(text: string): string | undefined {
  return /^[ -~]+$/.test(text.trim()) ? text.trim() : undefined;
}
