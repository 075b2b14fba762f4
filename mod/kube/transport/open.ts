/** HTTP to one server with one set of certificates, through Deno's own client where possible. */
import type { Secrets } from "../credentials/credentials.ts";
import { isVersion1, pemBlocks } from "../credentials/pem.ts";
import type { Access } from "../credentials/types.ts";
import { causeOf, ConnectionError } from "../failure.ts";
import { httpClient, mayIssue, trustAnchorsIn } from "./ca.ts";
import { proxyFor, proxyVariablesInterfere } from "./proxy.ts";
import type { Incoming, Transport, TransportConfig } from "./transport.ts";

const READ_BYTES = 64 * 1024;

/** The client is chosen before any handshake, so a server cannot influence how it is verified. */
export function openTransport(
  server: URL,
  access: Access,
  secrets: Secrets,
  address?: string,
): Transport {
  const proxy = proxyFor(server, access.proxyUrl);
  const verifies = server.protocol === "https:" && !access.insecure || proxy?.protocol === "https:";
  const trusted = verifies ? trustAnchorsIn(secrets.ca, server) : [];
  const config = { server, proxy, address, access, secrets, trusted };
  if (!needsNode(config)) return denoTransport(config);

  const loading = import("./node_http.ts").then(({ nodeTransport }) => nodeTransport(config));
  return {
    async send(url, request): Promise<Incoming> {
      const transport = await loading;
      request.signal.throwIfAborted();
      return transport.send(url, request);
    },
    close: (): void => void loading.then((transport) => transport.close()),
  };
}

/** Whether the configuration needs something that Deno's own client cannot do. */
function needsNode({ server, address, access, secrets, trusted }: TransportConfig): boolean {
  const [ownCertificate] = pemBlocks(secrets.certificate ?? "", "CERTIFICATE");
  return !!(access.insecure || access.serverName || address) ||
    proxyVariablesInterfere(server, access.proxyUrl) ||
    ownCertificate !== undefined && isVersion1(ownCertificate) || !trusted.every(mayIssue);
}

function denoTransport({ access: { proxyUrl }, secrets, trusted }: TransportConfig): Transport {
  let client: Deno.HttpClient;
  try {
    client = httpClient({
      caCerts: [...trusted],
      ...(secrets.certificate && secrets.key && { cert: secrets.certificate, key: secrets.key }),
      proxy: proxyUrl ? { url: proxyUrl.replace(/^socks5:/, "socks5h:") } : undefined,
    });
  } catch (error) {
    throw new ConnectionError(
      "credentials",
      `Cannot use the certificates: ${causeOf(error)}`,
      "Check that each one is complete, and that the client key belongs to the client certificate",
    );
  }
  return {
    async send(url, request): Promise<Incoming> {
      const { status, headers, body } = await fetch(url, {
        ...request,
        client,
        redirect: "manual",
      });
      return {
        status,
        header: (name) => headers.get(name) ?? undefined,
        read: (onBytes) => body ? readBody(body, request.signal, onBytes) : Promise.resolve(),
      };
    },
    close: (): void => client.close(),
  };
}

/** Reuses one buffer, since one for each chunk would add tens of MB to a list's peak memory. */
async function readBody(
  body: ReadableStream<Uint8Array>,
  signal: AbortSignal,
  onBytes: (bytes: Uint8Array) => void,
): Promise<void> {
  const reader = body.getReader({ mode: "byob" });
  // `fetch` misses an abort that coincides with the headers, and would leave the body open.
  const cancel = (): void => void reader.cancel().catch(() => {});
  if (signal.aborted) cancel();
  signal.addEventListener("abort", cancel);
  for (let buffer = new ArrayBuffer(READ_BYTES);;) {
    const { done, value } = await reader.read(new Uint8Array(buffer));
    signal.throwIfAborted();
    if (done) return;
    onBytes(value);
    buffer = value.buffer;
  }
}
