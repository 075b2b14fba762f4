/** Setting up Deno's own TLS. */

/** Deno would trust these beside the authorities that a client is given. */
const EXTRA_BUNDLES = ["DENO_CERT", "NODE_EXTRA_CA_CERTS"];

/** Taken out of the environment, and still owed to the programs that the agent starts. */
export const withheldVariables: Record<string, string> = {};

/** Call before any TLS: Deno fills its store at first use, and keeps it. */
export function emptyRuntimeTrust(): void {
  if (Deno.env.get("DENO_TLS_CA_STORE") !== "") Deno.env.set("DENO_TLS_CA_STORE", "");
  for (const name of EXTRA_BUNDLES.filter((each) => Deno.env.has(each))) {
    withheldVariables[name] = Deno.env.get(name)!;
    Deno.env.delete(name);
  }
}

/**
 * The TLS library spends about 40 ms seeding its random numbers, on whichever thread first wants
 * one. Making a key has a worker thread do that, while the main thread goes on starting.
 */
export function warmUpTls(): void {
  crypto.subtle.generateKey({ name: "ECDSA", namedCurve: "P-256" }, false, ["sign"]).catch(
    () => {},
  );
}
