/** Chooses the proxy for a server, by the rules of Go's net/http, as kubectl does. */
import { cidrContains, parseAddress, parseCidr } from "../../../rules/model/mod.ts";

const SOCKS_PORT = 1080;

export function proxyFor(server: URL, proxyUrl: string | undefined): URL | undefined {
  if (proxyUrl) return new URL(proxyUrl);
  const proxy = variable(proxyVariable(server));
  const exceptions = ["localhost", "127.0.0.0/8", "::1", ...variable("NO_PROXY").split(",")];
  if (!proxy || exceptions.some((each) => covers(each.trim().toLowerCase(), server))) return;
  return URL.parse(proxy.includes("://") ? proxy : `http://${proxy}`) ?? undefined;
}

/**
 * Whether Deno's client might choose differently from `proxyFor`. It applies the proxy variables by
 * rules of its own, even when it is given a proxy.
 */
export function proxyVariablesInterfere(server: URL, proxyUrl: string | undefined): boolean {
  if (proxyFor(server, proxyUrl)) return variable("NO_PROXY") !== "" && proxyUrl !== undefined;
  return [proxyVariable(server), "ALL_PROXY"].some(variable);
}

export function hostOf(url: URL): string {
  return url.hostname.replace(/[[\]]/g, "");
}

export function portOf({ port, protocol }: URL): number {
  return Number(port) || (protocol === "https:" ? 443 : protocol === "http:" ? 80 : SOCKS_PORT);
}

function covers(exception: string, server: URL): boolean {
  const host = hostOf(server);
  const [address, range] = [parseAddress(host), parseCidr(exception)];
  if (address && range) return cidrContains(range, address);
  if (exception === "*" || exception === host || exception === server.host) return true;
  return !address && exception !== "" && host.endsWith(exception.replace(/^\*?\.?/, "."));
}

function variable(name: string): string {
  return Deno.env.get(name) || Deno.env.get(name.toLowerCase()) || "";
}

function proxyVariable(server: URL): string {
  return server.protocol === "https:" ? "HTTPS_PROXY" : "HTTP_PROXY";
}
