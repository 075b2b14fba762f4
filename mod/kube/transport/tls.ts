/**
 * TLS through node:tls, which must never be believed alone. Where its strict parser rejects a
 * certificate, it checks neither that one's signature nor that the peer holds its key.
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

/** Bounds the search for a way from the leaf to an authority. */
const MAX_CHAIN_LENGTH = 10;

export interface TlsOptions {
  /** What the peer's certificate must name. */
  readonly name: string;
  /** PEM. Only `insecure-skip-tls-verify` gives "anyone". */
  readonly trusted: readonly string[] | "anyone";
  readonly cert?: string;
  readonly key?: string;
}

interface Certificate {
  readonly pem: string;
  readonly parsed: X509Certificate;
}

/** Resolves once the peer is verified, so nothing can be written to it any sooner. */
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
      // An address may be checked against a certificate, but not sent as the server's name.
      servername: isIP(name) ? "" : name,
      cert,
      key,
      // With no authority at all, Deno ignores `rejectUnauthorized` and fails the handshake. Which
      // one it is given makes no difference, since its verdict is not used.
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

/** The causes have the names that Deno's own client gives them. */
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
  const vouching = [leaf];
  for (const { parsed } of vouching) {
    for (const issuer of issuers) {
      if (parsed.issuer !== issuer.parsed.subject) continue;
      if (parsed.verify(issuer.parsed.publicKey) && issuers.delete(issuer)) vouching.push(issuer);
    }
  }
  if (!vouching.some(isAnchor)) refuse("UnknownIssuer");

  // With no subject, since kubectl does not take the common name for a host's.
  const names = { subjectaltname: leaf.parsed.subjectAltName } as PeerCertificate;
  if (checkServerIdentity(name, names)) refuse(`not valid for name "${name}"`);
}

/** The bytes as the peer sent them: parsing and encoding again would fix a forger's damage. */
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
