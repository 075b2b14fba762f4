/** A cluster's CA, and server certificates: genuine ones and impostors. */
import { shell } from "./harness.ts";

export const SERVER_NAME = "api.impostor.test";
/** This is not a loopback address, because the proxy variables do not apply to those. */
export const SERVER_ADDRESS = "10.251.7.1";

const NAMES = `subjectAltName=IP:${SERVER_ADDRESS},IP:127.0.0.1,DNS:${SERVER_NAME}`;
const LEAF = ["basicConstraints=CA:FALSE", NAMES];
const CA_EXTENSIONS = ["basicConstraints=critical,CA:TRUE"];
const PAST = ["20200101000000Z", "20210101000000Z"];
const FUTURE = ["20900101000000Z", "20910101000000Z"];

export const folder = Deno.makeTempDirSync();
await shell(
  folder,
  `printf '[ca]\\ndefault_ca=d\\n[d]\\ndatabase=index\\nserial=serial\\npolicy=p\\n[p]\\nCN=supplied\\n' > ca.cnf`,
);

/** With no `issuer` the certificate is self-signed. With no `extensions` it is X.509 version 1. */
export async function issue({
  issuer,
  subject = SERVER_NAME,
  extensions = LEAF,
  dates = [PAST[0], FUTURE[0]],
  keyType = "ec -pkeyopt ec_paramgen_curve:P-256",
}) {
  const path = `${folder}/${crypto.randomUUID()}`;
  Deno.writeTextFileSync(`${path}.ext`, extensions.join("\n"));
  const signer = issuer
    ? `-cert ${issuer.path}.crt -keyfile ${issuer.path}.key`
    : `-selfsign -keyfile ${path}.key`;
  await shell(
    folder,
    `: > index
     openssl req -new -newkey ${keyType} -nodes -keyout ${path}.key -subj /CN=${subject} -out csr
     openssl ca -batch -notext -config ca.cnf ${signer} -md sha256 -outdir . -rand_serial \\
       -startdate ${dates[0]} -enddate ${dates[1]} -in csr -out ${path}.crt \\
       ${extensions.length ? `-extfile ${path}.ext` : ""}`,
  );
  const [own, key] = ["crt", "key"].map((part) => Deno.readTextFileSync(`${path}.${part}`));
  return { path, own, key, cert: own + (issuer?.issuer ? issuer.cert : ""), issuer };
}

const issueCa = (more) => issue({ subject: "cluster", extensions: CA_EXTENSIONS, ...more });

export const ca = await issueCa();
export const genuine = await issue({ issuer: ca });
const namesake = await issueCa();
const intermediate = (more) => issueCa({ issuer: ca, subject: "middle", ...more });
const trustingIssuer = async (issuer) => ({ ...await issue({ issuer }), trusted: issuer.own });
const trustingItself = (server) => ({ ...server, trusted: server.own });
const OUT_OF_DATE = /has expired or is not valid yet/;
const UNTRUSTED = /not chain to a trusted CA|X\.509 version 1/;

/**
 * Certificates that kubectl refuses, with the cause that edgeproxy must name. `trusted` replaces
 * `ca`.
 */
export const IMPOSTORS = {
  "another CA": [await issue({ issuer: await issueCa({ subject: "other" }) }), UNTRUSTED],
  "a namesake CA": [await issue({ issuer: namesake }), UNTRUSTED],
  "version 1": [await issue({ issuer: ca, extensions: [] }), /version 1|name/],
  "version 1 of a namesake": [await issue({ issuer: namesake, extensions: [] }), /version 1|name/],
  "version 1 of a namesake, expired": [
    await issue({ issuer: namesake, extensions: [], dates: PAST }),
    /version 1|name|has expired or is not valid yet/,
  ],
  "a version 1 issuer of a namesake": [
    await issue({ issuer: await intermediate({ issuer: namesake, extensions: [] }) }),
    UNTRUSTED,
  ],
  "a version 1 client's certificate as the issuer": [
    await issue({ issuer: await intermediate({ extensions: [] }) }),
    UNTRUSTED,
  ],
  "expired": [await issue({ issuer: ca, dates: PAST }), OUT_OF_DATE],
  "not yet valid": [await issue({ issuer: ca, dates: FUTURE }), OUT_OF_DATE],
  "an expired issuer": [
    await issue({ issuer: await intermediate({ dates: PAST }) }),
    OUT_OF_DATE,
  ],
  "an expired CA": [await trustingIssuer(await issueCa({ dates: PAST })), /expired/],
  "a wrong name": [
    await issue({ issuer: ca, extensions: ["subjectAltName=DNS:other.test"] }),
    /is for a different host name/,
  ],
  "the name as the common name alone": [
    await issue({ issuer: ca, extensions: [LEAF[0]] }),
    /is for a different host name/,
  ],
  "a client's certificate": [
    await issue({ issuer: ca, extensions: [...LEAF, "extendedKeyUsage=clientAuth"] }),
    UNTRUSTED,
  ],
  "a leaf as the issuer": [
    await issue({ issuer: await issue({ issuer: ca, subject: "node" }) }),
    UNTRUSTED,
  ],
  "a trusted leaf as the issuer": [
    await trustingIssuer(await issue({ subject: "node" })),
    UNTRUSTED,
  ],
  "self-signed": [await issue({}), UNTRUSTED],
  "self-signed as the CA's namesake": [
    await issueCa({ extensions: [...CA_EXTENSIONS, NAMES] }),
    /marked as a CA|not chain to a trusted CA/,
  ],
  "self-signed and trusted, but expired": [
    trustingItself(await issueCa({ extensions: [...CA_EXTENSIONS, NAMES], dates: PAST })),
    /expired/,
  ],
};

const JUNK = "-----BEGIN CERTIFICATE-----\nbm90IERFUg==\n-----END CERTIFICATE-----\n";

/** Certificates that kubectl accepts, and that edgeproxy must accept too. */
export const GENUINE = {
  "the CA's": genuine,
  "an intermediate's": await issue({ issuer: await intermediate() }),
  "a version 1 CA's": await trustingIssuer(await issueCa({ extensions: [] })),
  "self-signed and trusted": trustingItself(await issue({})),
  "the CA's, in a bundle with bad blocks": {
    ...genuine,
    trusted: JUNK + ca.own.slice(0, 200) + "\n" + (await issueCa({ dates: PAST })).own + ca.own,
  },
};

/** Certificates that kubectl accepts but Deno cannot verify, with the fix that must be named. */
export const UNVERIFIABLE = {
  "a CA's own, signed by the cluster's": [
    await issue({ issuer: ca, extensions: [...CA_EXTENSIONS, NAMES] }),
    /CA:FALSE/,
  ],
  "signed with a short RSA key": [
    await trustingIssuer(await issueCa({ keyType: "rsa:1024" })),
    /2048 bits/,
  ],
  "trusted in place of its CA": [trustingItself(genuine), /CA that signed/],
};
