/**
 * TLS through node:tls, whose verification must never be relied on alone. When its strict parser
 * rejects a certificate, it checks neither that certificate's signature nor that the peer has the
 * private key. So `verify` checks the chain again.
 */
import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import { isIP, type Socket } from "node:net";
import {
  checkServerIdentity,
  connect,
  type PeerCertificate,
  rootCertificates,
  type TLSSocket,
} from "node:tls";
import { isInDate, isVersion1 } from "../credentials/pem.ts";
import { isWellFormed, mayIssue } from "./ca.ts";
import { emptyRuntimeTrust } from "./runtime_tls.ts";

/** This bounds the search for a path from the leaf to a trust anchor. */
const MAX_CHAIN_LENGTH = 10;

export interface TlsOptions {
  /** The host name or address that the peer's certificate must be valid for. */
  readonly name: string;
  /** The trust anchors in PEM. Only `insecure-skip-tls-verify` gives "anyone". */
  readonly trusted: readonly string[] | "anyone";
  readonly cert?: string;
  readonly key?: string;
}

interface Certificate {
  readonly pem: string;
  readonly parsed: X509Certificate;
}

/** Resolves only once the peer is verified, so that nothing can be sent to it any sooner. */
export async function startTls(
  socket: Socket,
  { name, trusted, cert, key }: TlsOptions,
  signal: AbortSignal,
): Promise<TLSSocket> {
  emptyRuntimeTrust();
  let secure: TLSSocket | undefined;
  try {
    secure = connect({
      socket,
      host: name,
      // An IP address can be checked against a certificate, but must not be sent as the SNI.
      servername: isIP(name) ? "" : name,
      cert,
      key,
      // With no CA at all, Deno ignores `rejectUnauthorized` and fails the handshake. Any CA will
      // do, since the result of verification is not used.
      ...trusted === "anyone"
        ? { rejectUnauthorized: false, ca: rootCertificates[0] }
        : { rejectUnauthorized: true, ca: [...trusted] },
    });
    await once(secure, "secureConnect", { signal });
    if (trusted !== "anyone") verify(secure, name, trusted);
    return secure;
  } catch (error) {
    secure?.on("error", () => {}).destroy();
    socket.destroy();
    throw error;
  }
}

/** Throws with the error names of Deno's own client, so that failure.ts recognises both. */
function verify(socket: TLSSocket, name: string, trusted: readonly string[]): void {
  const anchors = trusted.map((pem) => ({ pem, parsed: new X509Certificate(pem) }));
  const isAnchor = ({ parsed }: Certificate): boolean =>
    anchors.some((anchor) => anchor.parsed.raw.equals(parsed.raw));
  const [leaf, ...others] = chainOf(socket);
  const intermediates = others.filter((each) => !isAnchor(each));
  for (const { pem } of [leaf, ...intermediates]) {
    if (isVersion1(pem)) refuse("UnsupportedCertVersion");
    if (!isWellFormed(pem)) refuse("BadEncoding");
  }
  if (!isInDate(leaf.pem)) refuse("expired or not valid yet");

  const issuers = new Set([
    ...anchors.filter(({ pem }) => mayIssue(pem)),
    ...intermediates.filter(({ parsed }) => parsed.ca),
  ].filter(({ pem }) => isInDate(pem)));
  // The loop also visits the issuers that it appends, and so walks up every path from the leaf.
  const verified = [leaf];
  for (const { parsed } of verified) {
    for (const issuer of issuers) {
      if (parsed.issuer !== issuer.parsed.subject) continue;
      if (parsed.verify(issuer.parsed.publicKey) && issuers.delete(issuer)) verified.push(issuer);
    }
  }
  if (!verified.some(isAnchor)) refuse("UnknownIssuer");

  // The subject is left out, because kubectl does not accept the common name as a host name.
  const names = { subjectaltname: leaf.parsed.subjectAltName } as PeerCertificate;
  if (checkServerIdentity(name, names)) refuse(`not valid for name "${name}"`);
}

/**
 * Keeps the bytes exactly as the peer sent them. Encoding them again would repair the deliberate
 * damage that makes node:tls skip its checks.
 */
function chainOf(socket: TLSSocket): Certificate[] {
  const chain: Certificate[] = [];
  for (let link = socket.getPeerCertificate(true); link?.raw; link = link.issuerCertificate) {
    if (chain.length === MAX_CHAIN_LENGTH) refuse(`a chain of over ${MAX_CHAIN_LENGTH}`);
    const lines = link.raw.toBase64().replace(/.{1,64}/g, "$&\n");
    const pem = `-----BEGIN CERTIFICATE-----\n${lines}-----END CERTIFICATE-----\n`;
    chain.push({ pem, parsed: new X509Certificate(pem) });
    if (link.issuerCertificate === link) break;
  }
  return chain.length ? chain : refuse("BadEncoding");
}

function refuse(cause: string): never {
  throw new Error(`invalid peer certificate: ${cause}`);
}
