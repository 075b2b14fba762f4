/** The errors that a request to the API server can end with, each with its fix. */
import { OperatorError } from "../log/mod.ts";

const CHECK_HEALTH = "Check the API server's health and load";
export const BIND_ROLE =
  "Bind the ClusterRole system:node-proxier to the user or account that edgeproxy runs as";
export const RENEW_CREDENTIALS =
  "Renew the token or client certificate, and check the node's clock";

const CHAIN_CHECKS = "that the certificate-authority is this cluster's, that the server's " +
  "certificate has CA:FALSE, and that no RSA key is under 2048 bits";

/** Each row has a TLS library's error text, its meaning and the fix. The first match applies. */
const CERTIFICATE_ERRORS: readonly (readonly [RegExp, string, string])[] = [
  [
    /expired|not.?(yet.?valid|valid.?yet)/i,
    "it has expired or is not valid yet",
    "Check the node's clock. If that is right, renew the server's certificate",
  ],
  [
    /for.?name|altnames/i,
    "it is for a different host name",
    "Use an address that the certificate names, or set tls-server-name in the kubeconfig",
  ],
  [
    /UnsupportedCertVersion/,
    "it is X.509 version 1, which can name no host",
    "Issue the server a version 3 certificate, with a subjectAltName",
  ],
  [
    /CaUsedAsEndEntity/,
    "it is marked as a CA, which Deno does not accept from a server",
    "Issue the server a certificate with basicConstraints CA:FALSE. If this one is the " +
    "certificate-authority itself, it is enough to set tls-server-name to one of its names",
  ],
  [
    /Unsupported.*Algorithm/,
    "Deno does not support its key or signature",
    "Use RSA of 2048 bits or more, ECDSA or Ed25519, with SHA-256 or stronger",
  ],
  [
    // node:tls gives this one message for several causes.
    /unable to verify/,
    "it does not chain to a trusted CA, or it has expired or is not valid yet",
    `Check the node's clock, ${CHAIN_CHECKS}`,
  ],
  [/^/, "it does not chain to a trusted CA", `Check ${CHAIN_CHECKS}`],
];

export type ConnectionFault = "credentials" | "unreachable" | "untrusted" | "refused";

/** The connection is unusable for every request, and must be replaced. */
export class ConnectionError extends OperatorError {
  constructor(readonly fault: ConnectionFault, message: string, fix: string) {
    super(message, { fix });
  }
}

/** No byte has arrived on the connection for too long. */
export class SilenceError extends ConnectionError {}

/** The server refused one request. Others may still succeed. */
export class StatusError extends OperatorError {
  constructor(
    what: string,
    readonly code: number,
    detail: string,
    readonly retryAfterMs: number = 0,
  ) {
    super(`Cannot ${what}: the API server answered ${code} (${detail})`, {
      fix: code === 403
        ? BIND_ROLE
        : code === 404
        ? "Check that the server's URL is that of a Kubernetes API server, 1.21 or later"
        : CHECK_HEALTH,
    });
  }
}

/** A response body is malformed, or is over a size limit. */
export class BodyError extends OperatorError {
  constructor(message: string) {
    super(message, {
      fix: "Check any proxy or load balancer between this node and the API server",
    });
  }
}

export function silence(server: string, ms: number): ConnectionError {
  return asSilence(unreachable(server, noAnswer(ms)));
}

export function idleTimeout(server: string): ConnectionError {
  return asSilence(unreachable(server, "an idle connection has timed out, or was reset"));
}

function asSilence({ fault, message, fix }: ConnectionError): SilenceError {
  return new SilenceError(fault, message, fix!);
}

/** One request has timed out, although the connection is alive. */
export function unanswered(what: string, ms: number): OperatorError {
  return new OperatorError(`Cannot ${what}: ${noAnswer(ms)}`, { fix: CHECK_HEALTH });
}

/** Classifies a transport error. The text is the same for each attempt, so it is logged once. */
export function connectionErrorOf(error: unknown, server: string): ConnectionError {
  if (error instanceof ConnectionError) return error;
  const cause = causeOf(error);
  if (/alert.*(certificate|unknown.?ca|access.?denied)/i.test(cause)) {
    const message = `The API server ${server} refused the client certificate: ${cause}`;
    return new ConnectionError("refused", message, RENEW_CREDENTIALS);
  }
  if (!/certificate|issuer|altnames/i.test(cause)) return unreachable(server, cause);
  const [, meaning, fix] = CERTIFICATE_ERRORS.find(([pattern]) => pattern.test(cause))!;
  const message =
    `The certificate of the API server ${server} is not trusted: ${meaning} (${cause})`;
  return new ConnectionError("untrusted", message, fix);
}

/** Returns the innermost message, without the URL, source port and time, which vary. */
export function causeOf(error: unknown): string {
  if (!(error instanceof Error)) return String(error);
  if (error.cause) return causeOf(error.cause);
  return (error.message || ("code" in error ? String(error.code) : error.name))
    .replace(/^error sending request.*?\): (client error \(\w+\): )?/, "")
    .replace(/: verification time \d+.*/, "");
}

function unreachable(server: string, cause: string): ConnectionError {
  return new ConnectionError(
    "unreachable",
    `Cannot reach the API server ${server}: ${cause}`,
    "Check the uplink, the address and that the server is running",
  );
}

function noAnswer(ms: number): string {
  return `no answer within ${Math.round(ms / 100) / 10} s`;
}
