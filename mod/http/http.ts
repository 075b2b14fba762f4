/** Routing, responses and listening, for all of the agent's HTTP ports. */
import type { ListenAddress } from "../config/settings.ts";
import { KernelFiles } from "../linux/sysctl.ts";
import { escapeLines } from "../log/mod.ts";
import type { Close } from "./binding.ts";
import { answerOn, type HttpListenerName, type Park } from "./server.ts";

export type Handler = (request: Request, park: Park) => Response | Promise<Response>;

const NO_SNIFF = { "X-Content-Type-Options": "nosniff" };

export function jsonResponse(json: string, status = 200, headers: object = {}): Response {
  return new Response(escapeLines(json), {
    status,
    headers: { "Content-Type": "application/json", ...NO_SNIFF, ...headers },
  });
}

export function textResponse(text: string, status = 200, type = "text/plain"): Response {
  return new Response(text, {
    status,
    headers: { "Content-Type": `${type}; charset=utf-8`, ...NO_SNIFF },
  });
}

export function route(handlers: Record<string, Handler>): Handler {
  return (request, park) => {
    const handler = handlers[URL.parse(request.url)?.pathname ?? ""];
    return (handler ?? notFound)(request, park);
  };
}

export const notFound: Handler = () => textResponse("404 page not found\n", 404);

/** As in Go, either wildcard serves both families, or the only one that the host has. */
export function serveHttp(
  address: ListenAddress,
  handler: Handler,
  name: HttpListenerName = "health",
): Close {
  if (!["", "0.0.0.0", "::"].includes(address.hostname)) return serveOn(address, handler, name);
  const serveIpv4 = (): Close => serveOn({ ...address, hostname: "0.0.0.0" }, handler, name);
  let closeIpv6: Close;
  try {
    closeIpv6 = serveOn({ ...address, hostname: "::" }, handler, name);
  } catch (error) {
    if (error instanceof Deno.errors.AddrInUse) throw error;
    return serveIpv4();
  }
  if (!wildcardIsIpv6Only()) return closeIpv6;
  try {
    const closeIpv4 = serveIpv4();
    return async () => void await Promise.all([closeIpv4(), closeIpv6()]);
  } catch (error) {
    closeIpv6();
    throw error;
  }
}

/** Listens on exactly that address. Unlike `serveHttp`, it opens no second wildcard. */
export function serveOn(
  { hostname, port }: ListenAddress,
  handler: Handler,
  name: HttpListenerName = "health_check",
): Close {
  // As in kube-proxy, the method and the headers make no difference.
  return answerOn(
    Deno.listen({ hostname, port }),
    name,
    ({ target }, park) =>
      handler(new Request(`http://edgeproxy/${target.replace(/^\//, "")}`), park),
  );
}

function wildcardIsIpv6Only(): boolean {
  return new KernelFiles().readNumber("/proc/sys/net/ipv6/bindv6only") === 1;
}
