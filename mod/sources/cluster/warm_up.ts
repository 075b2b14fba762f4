/**
 * The TLS library spends about 40 ms seeding its random numbers, on whichever thread first wants
 * one. Making a key has a worker thread do that, while the main thread goes on starting.
 */
export function warmUpTls(): void {
  crypto.subtle.generateKey({ name: "ECDSA", namedCurve: "P-256" }, false, ["sign"]).catch(
    () => {},
  );
}
