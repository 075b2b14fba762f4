/** A cluster's authority, and certificates for a server: good ones, and an impostor's. */
import { shell } from "./harness.ts";

export const SERVER_NAME = "api.impostor.test";
/** Not 127.0.0.1 alone, which the proxy variables pass by. */
export const SERVER_ADDRESS = "10.251.7.1";

const NAMES = `subjectAltName=IP:${SERVER_ADDRESS},IP:127.0.0.1,DNS:${SERVER_NAME}`;
const LEAF = ["basicConstraints=CA:FALSE", NAMES];
const AUTHORITY = ["basicConstraints=critical,CA:TRUE"];
const PAST = ["20200101000000Z", "20210101000000Z"];
const FUTURE = ["20900101000000Z", "20910101000000Z"];

export const folder = Deno.makeTempDirSync();
await shell(
  folder,
  `printf '[ca]\\ndefault_ca=d\\n[d]\\ndatabase=index\\nserial=serial\\npolicy=p\\n[p]\\nCN=supplied\\n' > ca.cnf`,
);

/** With no `issuer` it signs itself. No `extensions` make version 1, which OpenSSL 3.2 must be told. */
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

const authority = (more) => issue({ subject: "cluster", extensions: AUTHORITY, ...more });

export const ca = await authority();
export const genuine = await issue({ issuer: ca });
const namesake = await authority();
const intermediate = (more) => authority({ issuer: ca, subject: "middle", ...more });
const trustingIssuer = async (issuer) => ({ ...await issue({ issuer }), trusted: issuer.own });
const trustingItself = (server) => ({ ...server, trusted: server.own });
const UNVOUCHED = /no trusted authority|X\.509 version 1/;

/** What kubectl refuses, with the cause that edgeproxy must name. `trusted` replaces the `ca`. */
export const IMPOSTORS = {
  "another authority": [await issue({ issuer: await authority({ subject: "other" }) }), UNVOUCHED],
  "a namesake authority": [await issue({ issuer: namesake }), UNVOUCHED],
  "version 1": [await issue({ issuer: ca, extensions: [] }), /version 1|name/],
  "version 1 of a namesake": [await issue({ issuer: namesake, extensions: [] }), /version 1|name/],
  "version 1 of a namesake, expired": [
    await issue({ issuer: namesake, extensions: [], dates: PAST }),
    /version 1|name|out of date/,
  ],
  "a version 1 issuer of a namesake": [
    await issue({ issuer: await intermediate({ issuer: namesake, extensions: [] }) }),
    UNVOUCHED,
  ],
  "a version 1 client's certificate as the issuer": [
    await issue({ issuer: await intermediate({ extensions: [] }) }),
    UNVOUCHED,
  ],
  "expired": [await issue({ issuer: ca, dates: PAST }), /out of date/],
  "not yet valid": [await issue({ issuer: ca, dates: FUTURE }), /out of date/],
  "an expired issuer": [
    await issue({ issuer: await intermediate({ dates: PAST }) }),
    /out of date/,
  ],
  "an expired authority": [await trustingIssuer(await authority({ dates: PAST })), /expired/],
  "a wrong name": [
    await issue({ issuer: ca, extensions: ["subjectAltName=DNS:other.test"] }),
    /does not bear the name/,
  ],
  "the name as the common name alone": [
    await issue({ issuer: ca, extensions: [LEAF[0]] }),
    /does not bear the name/,
  ],
  "a client's certificate": [
    await issue({ issuer: ca, extensions: [...LEAF, "extendedKeyUsage=clientAuth"] }),
    UNVOUCHED,
  ],
  "a leaf as the issuer": [
    await issue({ issuer: await issue({ issuer: ca, subject: "node" }) }),
    UNVOUCHED,
  ],
  "a trusted leaf as the issuer": [
    await trustingIssuer(await issue({ subject: "node" })),
    UNVOUCHED,
  ],
  "self-signed": [await issue({}), UNVOUCHED],
  "self-signed as the authority's namesake": [
    await authority({ extensions: [...AUTHORITY, NAMES] }),
    /marked as an authority|no trusted authority/,
  ],
  "self-signed and trusted, but expired": [
    trustingItself(await authority({ extensions: [...AUTHORITY, NAMES], dates: PAST })),
    /expired/,
  ],
};

const JUNK = "-----BEGIN CERTIFICATE-----\nbm90IERFUg==\n-----END CERTIFICATE-----\n";

/** What kubectl takes, and edgeproxy must. */
export const GENUINE = {
  "the authority's": genuine,
  "an intermediate's": await issue({ issuer: await intermediate() }),
  "a version 1 authority's": await trustingIssuer(await authority({ extensions: [] })),
  "self-signed and trusted": trustingItself(await issue({})),
  "the authority's, in a bundle with bad blocks": {
    ...genuine,
    trusted: JUNK + ca.own.slice(0, 200) + "\n" + (await authority({ dates: PAST })).own + ca.own,
  },
};

/** What kubectl takes and Deno cannot verify, with the fix. */
export const UNVERIFIABLE = {
  "an authority's own, signed by the cluster's": [
    await issue({ issuer: ca, extensions: [...AUTHORITY, NAMES] }),
    /CA:FALSE/,
  ],
  "signed with a short RSA key": [
    await trustingIssuer(await authority({ keyType: "rsa:1024" })),
    /2048 bits/,
  ],
  "trusted in place of its authority": [trustingItself(genuine), /authority that signed/],
};
