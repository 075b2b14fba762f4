/** The few parts of PEM and X.509 that are needed, without the cost of loading node:crypto. */

import { attempt } from "../../async/mod.ts";

const BLOCK = /-----BEGIN ([A-Z0-9 ]+)-----([A-Za-z0-9+/=\s]+)-----END \1-----/g;
const EXPLICIT_VERSION_TAG = 0xa0;
/** The positions of a certificate's fields after its version. Unique IDs and extensions follow. */
const FIELD = { issuer: 2, validity: 3, subject: 4, publicKey: 5 };
/** Matches, in hex, the OID of basicConstraints, an optional "critical" flag, and CA:TRUE. */
const CA_TRUE = /^(..)*0603551d13(0101..)?04..30..0101ff/;

export function fromBase64(text: string): Uint8Array | undefined {
  return attempt(() => Uint8Array.fromBase64(text));
}

/**
 * Returns the unencrypted blocks whose label ends in `label`, so "PRIVATE KEY" finds RSA, EC and
 * PKCS#8 keys.
 */
export function pemBlocks(text: string, label: string): string[] {
  return [...text.matchAll(BLOCK)]
    .filter(([, found]) => found.endsWith(label) && !found.startsWith("ENCRYPTED"))
    .map(([block]) => `${block}\n`);
}

/** Returns the SubjectPublicKeyInfo, which stays the same when a CA is renewed with its key. */
export function publicKeyOf(certificate: string): Uint8Array | undefined {
  return fieldsOf(certificate)[FIELD.publicKey];
}

/** Returns notAfter, in milliseconds since 1970. */
export function expiryOf(certificate: string): number | undefined {
  return validityOf(certificate)[1];
}

export function startOf(certificate: string): number | undefined {
  return validityOf(certificate)[0];
}

export function isInDate(certificate: string): boolean {
  const [from, until] = validityOf(certificate);
  const now = new Date().getTime();
  return from <= now && now <= until;
}

/** Version 1 is the default, so DER omits the version field for it. */
export function isVersion1(certificate: string): boolean {
  const [first] = contentOf(certificate);
  return first !== undefined && first[0] !== EXPLICIT_VERSION_TAG;
}

export function isCa(certificate: string): boolean {
  return fieldsOf(certificate).slice(FIELD.publicKey + 1)
    .some((field) => CA_TRUE.test(field.toHex()));
}

export function isSelfIssued(certificate: string): boolean {
  const fields = fieldsOf(certificate);
  return fields[FIELD.issuer]?.toHex() === fields[FIELD.subject]?.toHex();
}

function validityOf(certificate: string): number[] {
  return childrenOf(fieldsOf(certificate)[FIELD.validity]).map((time) => {
    const digits = new TextDecoder().decode(time).match(/(\d{4}|\d\d)(..)(..)(..)(..)(..)Z$/) ?? [];
    const [year, month, ...rest] = digits.slice(1).map(Number);
    // A two-digit year is between 1950 and 2049.
    return Date.UTC(year < 50 ? year + 2000 : year < 100 ? year + 1900 : year, month - 1, ...rest);
  });
}

function fieldsOf(certificate: string): Uint8Array[] {
  const fields = contentOf(certificate);
  return fields[0]?.[0] === EXPLICIT_VERSION_TAG ? fields.slice(1) : fields;
}

/** Returns the elements of the TBSCertificate, which is the part that is signed. */
function contentOf(certificate: string): Uint8Array[] {
  return childrenOf(childrenOf(fromBase64(certificate.replace(/-----[^-]+-----/g, "")))[0]);
}

/** Returns the complete elements inside a DER element. */
function childrenOf(der: Uint8Array = new Uint8Array()): Uint8Array[] {
  const children: Uint8Array[] = [];
  for (let offset = element(der, 0).content;;) {
    const { end } = element(der, offset);
    if (!(end <= der.length)) return children;
    children.push(der.subarray(offset, end));
    offset = end;
  }
}

/** Returns where the content of the DER element at `offset` starts, and where it ends. */
function element(der: Uint8Array, offset: number): { content: number; end: number } {
  const first = der[offset + 1];
  if (first < 0x80) return { content: offset + 2, end: offset + 2 + first };
  const content = offset + 2 + first - 0x80;
  const length = der.subarray(offset + 2, content).reduce((sum, byte) => sum * 256 + byte, 0);
  return { content, end: content + length };
}
