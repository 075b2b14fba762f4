/** Tells one cluster from another without asking it, so that saved state is never misapplied. */
import { attempt } from "../../async/mod.ts";
import type { ClusterSettings } from "../../config/settings.ts";
import { readTextFile } from "../../files/text_file.ts";
import type { Access, Material } from "./access.ts";
import { pemBlocks, publicKeyOf } from "./pem.ts";
import { readAccess } from "./read_access.ts";

/**
 * Words such as `ca:1f3a…`, one for the key of each trusted authority, or else `server:URL`.
 * Undefined while the authority cannot be read, which says nothing of whose it is.
 * Throws an OperatorError of status 2 for a bad kubeconfig.
 */
export function clusterIdentity(settings: ClusterSettings): string | undefined {
  return identityOf(readAccess(settings));
}

export function identityOf({ authority, servers }: Access): string | undefined {
  const words = authority
    ? authorityKeys(authority).map((key) => `ca:${fingerprint(key)}`)
    : servers.map((server) => `server:${server}`);
  return [...new Set(words)].sort().join(" ") || undefined;
}

function authorityKeys(authority: Material): Uint8Array[] {
  // The file may yet appear; the attempt to connect reports it.
  const text = "text" in authority ? authority.text : attempt(() => readTextFile(authority.path));
  return pemBlocks(text ?? "", "CERTIFICATE").flatMap((block) => publicKeyOf(block) ?? []);
}

/** 64-bit FNV-1a. It guards against mistakes, not forgery, and WebCrypto is asynchronous. */
function fingerprint(bytes: Uint8Array): string {
  let hash = 0xcbf29ce484222325n;
  for (const byte of bytes) hash = BigInt.asUintN(64, (hash ^ BigInt(byte)) * 0x100000001b3n);
  return hash.toString(16).padStart(16, "0");
}
