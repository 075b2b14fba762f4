/**
 * The current credentials, and when they expire. Files are rotated and an exec plugin's credentials
 * run out, so they are fetched again before each request.
 */
import { readTextFile } from "../../files/text_file.ts";
import { describeError, OperatorError } from "../../log/mod.ts";
import { ConnectionError } from "../failure.ts";
import { parseJson } from "../json.ts";
import type { PluginAnswer } from "./exec_plugin.ts";
import { expiryOf, fromBase64, pemBlocks, startOf } from "./pem.ts";
import { type Access, type Material, usableToken } from "./types.ts";

/** An exec plugin runs this early, since a token that expires in transit costs a reconnection. */
const EXPIRY_MARGIN_MS = 10_000;

/** Every field except the token is PEM. */
export interface Secrets {
  readonly ca?: string;
  readonly certificate?: string;
  readonly key?: string;
  readonly token?: string;
}

/** A validity period, in milliseconds since 1970. */
export interface Lifetime {
  readonly from?: number;
  readonly until: number;
}

/** The keys are the values of the metrics' `credential` label. `authority` is the CA. */
export type Lifetimes = Partial<Record<"client_certificate" | "token" | "authority", Lifetime>>;

export class Credentials {
  readonly #lastRead = new Map<Material, string>();
  #answer?: PluginAnswer;
  #running?: Promise<PluginAnswer>;

  constructor(readonly access: Access) {}

  /** Returns the secrets in the kubeconfig and its files, without running an exec plugin. */
  stored(): Secrets {
    const { access } = this;
    return {
      ca: this.#read(access.ca, "CA certificate", "CERTIFICATE"),
      certificate: this.#read(access.certificate, "client certificate", "CERTIFICATE"),
      key: this.#read(access.key, "client key", "PRIVATE KEY"),
      token: this.#read(access.token, "token"),
    };
  }

  /** Runs the exec plugin if necessary. Like `stored`, it throws a ConnectionError. */
  async current(signal: AbortSignal): Promise<Secrets> {
    const { access } = this;
    const secrets = this.stored();
    // As with kubectl, a token or certificate in the kubeconfig takes precedence over the plugin.
    if (!access.plugin || secrets.token || secrets.certificate) return secrets;

    if (!this.#answer || Date.now() > this.#answer.expires - EXPIRY_MARGIN_MS) {
      const { runPlugin } = await import("./exec_plugin.ts");
      this.#running ??= runPlugin(access.plugin, secrets.ca, signal)
        .finally(() => this.#running = undefined);
      this.#answer = await this.#running;
    }
    const { token, certificate, key } = this.#answer;
    return { ca: secrets.ca, token, certificate, key };
  }

  /** Call this when the server refuses the credentials, so that the exec plugin runs again. */
  forget(): void {
    this.#answer = undefined;
  }

  /** A file that is missing or half written during a rotation keeps its last good content. */
  #read(material: Material | undefined, what: string, label?: string): string | undefined {
    if (!material) return;
    const origin = "path" in material ? material.path : "the kubeconfig";
    try {
      const text = "path" in material ? readTextFile(material.path) : material.text;
      const content = label ? pemBlocks(text, label).join("") : usableToken(text);
      if (!content) throw new Error(`${origin} contains no usable ${what}`);
      this.#lastRead.set(material, content);
      return content;
    } catch (error) {
      const fallback = label ? undefined : usableToken(this.access.fallbackToken ?? "");
      const known = this.#lastRead.get(material) ?? fallback;
      if (known) return known;
      if (error instanceof OperatorError) {
        throw new ConnectionError("credentials", `No ${what}: ${error.message}`, error.fix);
      }
      const fix = label ? "Give it as unencrypted PEM" : "Give it as one line of text";
      throw new ConnectionError("credentials", describeError(error), fix);
    }
  }
}

export function lifetimesOf({ ca, certificate, token }: Secrets): Lifetimes {
  return {
    client_certificate: ofCertificates(certificate)[0],
    token: token ? ofToken(token) : undefined,
    // During a rotation the bundle also contains the old CA, so the last to expire counts.
    authority: ofCertificates(ca).sort((a, b) => b.until - a.until)[0],
  };
}

function ofCertificates(pem = ""): Lifetime[] {
  return pemBlocks(pem, "CERTIFICATE").flatMap((each) => {
    const until = expiryOf(each);
    return until ? { from: startOf(each), until } : [];
  });
}

/** Only a JSON Web Token states its lifetime. */
function ofToken(token: string): Lifetime | undefined {
  const claims = token.split(".")[1]?.replaceAll("-", "+").replaceAll("_", "/");
  const json = new TextDecoder().decode(fromBase64(claims ?? ""));
  const { iat, exp } = (parseJson(json) ?? {}) as { iat?: number; exp?: number };
  const until = Number(exp) * 1000;
  return until ? { from: Number(iat) * 1000 || undefined, until } : undefined;
}
