/** Prepares the runtime's TLS library: empties its trust store, and warms it up. */

/** Deno would trust the bundles in these variables in addition to a client's own CAs. */
const EXTRA_BUNDLES = ["DENO_CERT", "NODE_EXTRA_CA_CERTS"];

/** The variables that were removed from the environment. Exec plugins still get them. */
export const withheldVariables: Record<string, string> = {};

/** Call this before any TLS, because Deno fills its trust store at first use and then keeps it. */
export function emptyRuntimeTrust(): void {
  if (Deno.env.get("DENO_TLS_CA_STORE") !== "") Deno.env.set("DENO_TLS_CA_STORE", "");
  for (const name of EXTRA_BUNDLES.filter((each) => Deno.env.has(each))) {
    withheldVariables[name] = Deno.env.get(name)!;
    Deno.env.delete(name);
  }
}

/**
 * The TLS library takes about 40 ms to seed its random numbers, on the first thread that needs one.
 * Generating a key makes a worker thread pay for that while the main thread continues to start.
 */
export function warmUpTls(): void {
  crypto.subtle.generateKey({ name: "ECDSA", namedCurve: "P-256" }, false, ["sign"]).catch(
    () => {},
  );
}
