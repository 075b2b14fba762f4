/** What can go wrong on the way to the API server, each with its fix. */
import { OperatorError } from "../log/mod.ts";

export type LinkFault = "credentials" | "unreachable" | "untrusted" | "refused";

/** The connection is of no more use, to any request. */
export class LinkError extends OperatorError {
  constructor(readonly fault: LinkFault, message: string, fix: string) {
    super(message, { fix });
  }
}

/** Nothing at all has arrived for too long. */
export class SilenceError extends LinkError {}

/** The server turned one request down; others may still work. */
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

/** An answer that is not what an API server sends, or is over a limit. */
export class BodyError extends OperatorError {
  constructor(message: string) {
    super(message, { fix: "Check whatever stands between this node and the API server" });
  }
}

const CHECK_HEALTH = "Check the API server's health and load";
export const BIND_ROLE =
  "Bind the ClusterRole system:node-proxier to the user or account that edgeproxy runs as";
export const RENEW_CREDENTIALS =
  "Renew the token or client certificate, and check the node's clock";

const CHAIN_CHECKS = "that the certificate-authority is this cluster's, that the server's " +
  "certificate has CA:FALSE, and that no RSA key is under 2048 bits";

/** The TLS libraries' words for a certificate, what they mean, and the fix. */
const DISTRUST: readonly (readonly [RegExp, string, string])[] = [
  [
    /expired|not.?(yet.?valid|valid.?yet)/i,
    "it is out of date",
    "Check the node's clock, and else renew the server's certificate",
  ],
  [
    /for.?name|altnames/i,
    "it does not bear the name that was asked for",
    "Use an address that the certificate names, or set tls-server-name in the kubeconfig",
  ],
  [
    /UnsupportedCertVersion/,
    "it is X.509 version 1, which can name no host",
    "Issue the server a version 3 certificate, with a subjectAltName",
  ],
  [
    /CaUsedAsEndEntity/,
    "it is marked as an authority, which Deno does not take from a server",
    "Issue the server a certificate with basicConstraints CA:FALSE. If this one is the " +
    "certificate-authority itself, it is enough to set tls-server-name to a name that it bears",
  ],
  [
    /Unsupported.*Algorithm/,
    "Deno does not support its key or signature",
    "Use RSA of 2048 bits or more, ECDSA or Ed25519, with SHA-256 or stronger",
  ],
  [
    // All that node:tls says, for any of several causes.
    /unable to verify/,
    "no trusted authority vouches for it, or it is out of date",
    `Check the node's clock, ${CHAIN_CHECKS}`,
  ],
  [/^/, "no trusted authority vouches for it", `Check ${CHAIN_CHECKS}`],
];

export function silence(server: string, ms: number): LinkError {
  return asSilence(unreachable(server, noAnswer(ms)));
}

export function brokenInSilence(server: string): LinkError {
  return asSilence(unreachable(server, "an idle connection has timed out, or was reset"));
}

function asSilence({ fault, message, fix }: LinkError): SilenceError {
  return new SilenceError(fault, message, fix!);
}

/** One request has had no answer, though the server is there. */
export function unanswered(what: string, ms: number): OperatorError {
  return new OperatorError(`Cannot ${what}: ${noAnswer(ms)}`, { fix: CHECK_HEALTH });
}

/** Names the cause in words that stay the same from one attempt to the next. */
export function linkErrorOf(error: unknown, server: string): LinkError {
  if (error instanceof LinkError) return error;
  const cause = causeOf(error);
  if (/alert.*(certificate|unknown.?ca|access.?denied)/i.test(cause)) {
    const message = `The API server ${server} refused the client certificate: ${cause}`;
    return new LinkError("refused", message, RENEW_CREDENTIALS);
  }
  if (!/certificate|issuer|altnames/i.test(cause)) return unreachable(server, cause);
  const [, meaning, fix] = DISTRUST.find(([pattern]) => pattern.test(cause))!;
  const message =
    `The certificate of the API server ${server} is not trusted: ${meaning} (${cause})`;
  return new LinkError("untrusted", message, fix);
}

/** The innermost message, less the request's URL, its source port and the time of day. */
export function causeOf(error: unknown): string {
  if (!(error instanceof Error)) return String(error);
  if (error.cause) return causeOf(error.cause);
  return (error.message || ("code" in error ? String(error.code) : error.name))
    .replace(/^error sending request.*?\): (client error \(\w+\): )?/, "")
    .replace(/: verification time \d+.*/, "");
}

function unreachable(server: string, cause: string): LinkError {
  return new LinkError(
    "unreachable",
    `Cannot reach the API server ${server}: ${cause}`,
    "Check the uplink, the address and that the server runs",
  );
}

function noAnswer(ms: number): string {
  return `no answer within ${Math.round(ms / 100) / 10} s`;
}
