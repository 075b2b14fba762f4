/** Which certificates of a bundle to trust. Deno would take each for an authority, at any date. */
import { attempt } from "../../async/mod.ts";
import { readTextFile } from "../../files/text_file.ts";
import { isCa, isInDate, isSelfIssued, isVersion1, pemBlocks } from "../credentials/pem.ts";
import { LinkError } from "../failure.ts";
import { emptyRuntimeTrust } from "./runtime_tls.ts";

const SYSTEM_BUNDLES = [
  "/etc/ssl/certs/ca-certificates.crt",
  "/etc/pki/tls/certs/ca-bundle.crt",
  "/etc/ssl/ca-bundle.pem",
  "/etc/ssl/cert.pem",
];

/** As with kubectl, a bad block is passed over. Throws a LinkError where none is left. */
export function trustedIn(bundle: string | undefined, server: URL): string[] {
  const blocks = pemBlocks(bundle ?? systemBundle(), "CERTIFICATE");
  const whole = isWellFormed(...blocks) ? blocks : blocks.filter((block) => isWellFormed(block));
  const anchors = whole.filter((block) => mayIssue(block) || isSelfIssued(block));
  const current = anchors.filter(isInDate);
  if (current.length) return current;

  const [fault, fix] = anchors.length
    ? ["has expired or is not valid yet", "Check the node's clock, and else renew the authority"]
    : ["holds no authority", "Give the certificate of the authority that signed the server's"];
  const where = bundle ? "the certificate-authority" : "the system's bundle";
  throw new LinkError(
    "untrusted",
    `The certificate of the API server ${server.origin} is not trusted: ${where} ${fault}`,
    fix,
  );
}

/** Any other that is trusted stands for itself alone. Version 1 has no way to say. */
export function mayIssue(anchor: string): boolean {
  return isCa(anchor) || isVersion1(anchor);
}

/** By the parser that Deno's TLS uses itself. */
export function isWellFormed(...certificates: string[]): boolean {
  return attempt(() => (httpClient({ caCerts: certificates }).close(), true)) ?? false;
}

/** Trusts `caCerts` alone. */
export function httpClient(options: Deno.CreateHttpClientOptions): Deno.HttpClient {
  emptyRuntimeTrust();
  return Deno.createHttpClient(options);
}

function systemBundle(): string {
  for (const path of [Deno.env.get("SSL_CERT_FILE"), ...SYSTEM_BUNDLES]) {
    try {
      if (path) return readTextFile(path);
    } catch {
      // Each distribution has one of them.
    }
  }
  return "";
}
