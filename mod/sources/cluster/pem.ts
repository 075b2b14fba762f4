/** The little that is needed of PEM and X.509, without the weight of node:crypto at start. */

const BLOCK = /-----BEGIN ([A-Z0-9 ]+)-----([A-Za-z0-9+/=\s]+)-----END \1-----/g;
const EXPLICIT_VERSION_TAG = 0xa0;
/** A certificate's fields: serial number, algorithm, issuer, validity, subject, public key. */
const VALIDITY_FIELD = 3;
const PUBLIC_KEY_FIELD = 5;

export function fromBase64(text: string): Uint8Array | undefined {
  try {
    return Uint8Array.fromBase64(text);
  } catch {
    return undefined;
  }
}

/** The readable blocks whose label ends in `label`: "PRIVATE KEY" finds RSA, EC and PKCS#8 keys. */
export function pemBlocks(text: string, label: string): string[] {
  return [...text.matchAll(BLOCK)]
    .filter(([, found]) => found.endsWith(label) && !found.startsWith("ENCRYPTED"))
    .map(([block]) => `${block}\n`);
}

/** A certificate's SubjectPublicKeyInfo, which stays the same when it is renewed. */
export function publicKeyOf(certificate: string): Uint8Array | undefined {
  return fieldOf(certificate, PUBLIC_KEY_FIELD);
}

/** Milliseconds since 1970. */
export function expiryOf(certificate: string): number | undefined {
  const validity = new TextDecoder().decode(fieldOf(certificate, VALIDITY_FIELD));
  const time = validity.match(/(\d{4}|\d\d)(\d\d)(\d\d)(\d\d)(\d\d)(\d\d)Z$/);
  if (!time) return;
  const [year, month, ...rest] = time.slice(1).map(Number);
  // A year of two digits lies between 1950 and 2049.
  return Date.UTC(year < 50 ? year + 2000 : year < 100 ? year + 1900 : year, month - 1, ...rest);
}

function fieldOf(certificate: string, index: number): Uint8Array | undefined {
  const der = fromBase64(certificate.replace(/-----[^-]+-----/g, ""));
  if (!der) return;
  let offset = element(der, element(der, 0).content).content;
  if (der[offset] === EXPLICIT_VERSION_TAG) offset = element(der, offset).end;
  for (let field = 0; field < index; field++) offset = element(der, offset).end;
  const { end } = element(der, offset);
  return end <= der.length ? der.subarray(offset, end) : undefined;
}

/** Where the DER element at `offset` has its content, and where it ends. */
function element(der: Uint8Array, offset: number): { content: number; end: number } {
  const first = der[offset + 1];
  if (first < 0x80) return { content: offset + 2, end: offset + 2 + first };
  const content = offset + 2 + first - 0x80;
  const length = der.subarray(offset + 2, content).reduce((sum, byte) => sum * 256 + byte, 0);
  return { content, end: content + length };
}
