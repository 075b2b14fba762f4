/**
 * Chooses the trust anchors in a CA bundle. Left to itself, Deno would treat every certificate in
 * the bundle as a CA, and ignore its validity dates.
 */
import { attempt } from "../../async/mod.ts";
import { readTextFile } from "../../files/text_file.ts";
import { isCa, isInDate, isSelfIssued, isVersion1, pemBlocks } from "../credentials/pem.ts";
import { ConnectionError } from "../failure.ts";
import { emptyRuntimeTrust } from "./runtime_tls.ts";

const SYSTEM_BUNDLES = [
  "/etc/ssl/certs/ca-certificates.crt",
  "/etc/pki/tls/certs/ca-bundle.crt",
  "/etc/ssl/ca-bundle.pem",
  "/etc/ssl/cert.pem",
];

/** Skips malformed certificates, as kubectl does. Throws a ConnectionError if no anchor is left. */
export function trustAnchorsIn(bundle: string | undefined, server: URL): string[] {
  const blocks = pemBlocks(bundle ?? systemBundle(), "CERTIFICATE");
  const wellFormed = isWellFormed(...blocks)
    ? blocks
    : blocks.filter((block) => isWellFormed(block));
  const anchors = wellFormed.filter((block) => mayIssue(block) || isSelfIssued(block));
  const current = anchors.filter(isInDate);
  if (current.length) return current;

  const [fault, fix] = anchors.length
    ? ["has expired or is not valid yet", "Check the node's clock. If that is right, renew the CA"]
    : ["contains no CA certificate", "Give the CA that signed the server's certificate"];
  const where = bundle ? "the certificate-authority" : "the system's CA bundle";
  throw new ConnectionError(
    "untrusted",
    `The certificate of the API server ${server.origin} is not trusted: ${where} ${fault}`,
    fix,
  );
}

/**
 * Whether a trust anchor may sign other certificates. One that is not a CA is trusted only as
 * itself. X.509 version 1 has no basicConstraints, so it counts as a CA.
 */
export function mayIssue(anchor: string): boolean {
  return isCa(anchor) || isVersion1(anchor);
}

/** Checks the certificates with the parser that Deno's TLS itself uses. */
export function isWellFormed(...certificates: string[]): boolean {
  return attempt(() => (httpClient({ caCerts: certificates }).close(), true)) ?? false;
}

/** Creates a client that trusts `caCerts` and nothing else. */
export function httpClient(options: Deno.CreateHttpClientOptions): Deno.HttpClient {
  emptyRuntimeTrust();
  return Deno.createHttpClient(options);
}

function systemBundle(): string {
  for (const path of [Deno.env.get("SSL_CERT_FILE"), ...SYSTEM_BUNDLES]) {
    try {
      if (path) return readTextFile(path);
    } catch {
      // Try the next path, since distributions differ.
    }
  }
  return "";
}
