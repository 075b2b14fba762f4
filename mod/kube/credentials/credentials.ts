/** The secrets to use now. Files rotate and plugins' answers expire, so ask before each request. */
import { readTextFile } from "../../files/text_file.ts";
import { describeError, OperatorError } from "../../log/mod.ts";
import { LinkError } from "../failure.ts";
import { parseJson } from "../json.ts";
import { type Access, type Material, usableToken } from "./access.ts";
import type { PluginAnswer } from "./exec_plugin.ts";
import { expiryOf, fromBase64, pemBlocks, startOf } from "./pem.ts";

/** A token that expires on its way to the server would cost a reconnection. */
const EXPIRY_MARGIN_MS = 10_000;

/** All but the token are PEM. */
export interface Secrets {
  readonly authority?: string;
  readonly certificate?: string;
  readonly key?: string;
  readonly token?: string;
}

export class Credentials {
  readonly #lastRead = new Map<Material, string>();
  #answer?: PluginAnswer;
  #running?: Promise<PluginAnswer>;

  constructor(readonly access: Access) {}

  /** Those of the kubeconfig and its files, without a plugin's. Throws a LinkError. */
  stored(): Secrets {
    const { access } = this;
    return {
      authority: this.#read(access.authority, "certificate authority", "CERTIFICATE"),
      certificate: this.#read(access.certificate, "client certificate", "CERTIFICATE"),
      key: this.#read(access.key, "client key", "PRIVATE KEY"),
      token: this.#read(access.token, "token"),
    };
  }

  /** Throws a LinkError. */
  async current(signal: AbortSignal): Promise<Secrets> {
    const { access } = this;
    const secrets = this.stored();
    // As with kubectl, a token or certificate in the kubeconfig beats the plugin.
    if (!access.plugin || secrets.token || secrets.certificate) return secrets;

    if (!this.#answer || Date.now() > this.#answer.expires - EXPIRY_MARGIN_MS) {
      const { runPlugin } = await import("./exec_plugin.ts");
      this.#running ??= runPlugin(access.plugin, secrets.authority, signal)
        .finally(() => this.#running = undefined);
      this.#answer = await this.#running;
    }
    const { token, certificate, key } = this.#answer;
    return { authority: secrets.authority, token, certificate, key };
  }

  /** Call when the server has refused them. */
  forget(): void {
    this.#answer = undefined;
  }

  /** A file that is missing or half written in mid-rotation keeps its last content. */
  #read(material: Material | undefined, what: string, label?: string): string | undefined {
    if (!material) return;
    const origin = "path" in material ? material.path : "the kubeconfig";
    try {
      const text = "path" in material ? readTextFile(material.path) : material.text;
      const content = label ? pemBlocks(text, label).join("") : usableToken(text);
      if (!content) throw new Error(`${origin} holds no usable ${what}`);
      this.#lastRead.set(material, content);
      return content;
    } catch (error) {
      const spare = label ? undefined : usableToken(this.access.spareToken ?? "");
      const known = this.#lastRead.get(material) ?? spare;
      if (known) return known;
      if (error instanceof OperatorError) {
        throw new LinkError("credentials", `No ${what}: ${error.message}`, error.fix);
      }
      const fix = label ? "Give it as unencrypted PEM" : "Give it as one line of text";
      throw new LinkError("credentials", describeError(error), fix);
    }
  }
}

/** When the credentials run out, by what they say of themselves. */

/** In milliseconds since 1970. */
export interface Lifetime {
  readonly from?: number;
  readonly until: number;
}

export type Lifetimes = Partial<Record<"client_certificate" | "token" | "authority", Lifetime>>;

export function lifetimesOf({ authority, certificate, token }: Secrets): Lifetimes {
  return {
    client_certificate: ofCertificates(certificate)[0],
    token: token ? ofToken(token) : undefined,
    // During a rotation the bundle also has the one that is on its way out.
    authority: ofCertificates(authority).sort((a, b) => b.until - a.until)[0],
  };
}

function ofCertificates(pem = ""): Lifetime[] {
  return pemBlocks(pem, "CERTIFICATE").flatMap((each) => {
    const until = expiryOf(each);
    return until ? { from: startOf(each), until } : [];
  });
}

/** Only a JSON Web Token tells. */
function ofToken(token: string): Lifetime | undefined {
  const claims = token.split(".")[1]?.replaceAll("-", "+").replaceAll("_", "/");
  const json = new TextDecoder().decode(fromBase64(claims ?? ""));
  const { iat, exp } = (parseJson(json) ?? {}) as { iat?: number; exp?: number };
  const until = Number(exp) * 1000;
  return until ? { from: Number(iat) * 1000 || undefined, until } : undefined;
}
