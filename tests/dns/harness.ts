/** The DNS Service, stand-ins for its pods and for resolvers, and a client. */
import { Buffer } from "node:buffer";
import dnsPacket from "dns-packet";
import { readFramed, writeFramed } from "../../mod/dns/server/framing.ts";
import { address, clusterIp, inHost, ports, service, sleep, slice, until } from "../lab/mod.ts";
import { Socket } from "../lab/socket.ts";

export const ZONE = "default.svc.cluster.local";
/** A stand-in gives this address for every name. */
export const MARK = "192.0.2.53";
export const FALLBACK_PORT = 10_287;
/** glibc waits this long for a reply. */
const RESOLVER_MS = 5000;
/** docs/reference/dns.md promises 10 s. The rest allows for a busy machine. */
export const IN_TIME = { withinMs: 15_000, everyMs: 100 };
export const dnsIp = (family = 4) => clusterIp("kube-dns", family);

export const dnsService = (endpoints, { name = "kube-dns", ...options } = {}) =>
  service(name, {
    metadata: { namespace: "kube-system", labels: { "k8s-app": "kube-dns" } },
    ports: ports({ port: 53 }),
    endpoints,
    families: [4],
    ...options,
  });

/** A headless Service, with slices as the controller labels them. */
export function headless(name, endpoints, { families = [4], ...spec } = {}) {
  const labels = { "kubernetes.io/service-name": name, "service.kubernetes.io/headless": "" };
  return [
    service(name, { clusterIP: "None", ...spec }),
    families.map((family) => slice(name, endpoints, { family, metadata: { labels } })),
  ];
}

export const alias = (name, externalName) => ({
  apiVersion: "v1",
  kind: "Service",
  metadata: { name, namespace: "default" },
  spec: { type: "ExternalName", externalName },
});

/** A command wrapper under which /etc/resolv.conf has these lines. */
export function withResolvConf(lab, ...lines) {
  const file = Deno.makeTempFileSync({ dir: lab.directory });
  Deno.writeTextFileSync(file, `${lines.join("\n")}\n`);
  Deno.chmodSync(file, 0o644);
  const script = `mount --bind ${file} /etc/resolv.conf; exec "$@"`;
  return ["unshare", "--mount", "sh", "-ec", script, "sh"];
}

const AUTHORITATIVE = dnsPacket.AUTHORITATIVE_ANSWER;
export const replyTo = (query, flags, answers = []) =>
  dnsPacket.encode({ id: query.id, type: "response", flags, questions: query.questions, answers });

const STATES = {
  well(query) {
    const [{ name, type }] = query.questions;
    return replyTo(query, AUTHORITATIVE, type === "A" ? [{ name, type, ttl: 5, data: MARK }] : []);
  },
  /** As CoreDNS answers when it has started with no API server. */
  failing: (query) => replyTo(query, 2),
  /** As its older releases do. */
  empty: (query) => replyTo(query, AUTHORITATIVE | 3),
  silent() {},
};

/**
 * A DNS server at a host's address. `state` is a key of STATES, or a function from the decoded
 * query, its bytes and its transport to the reply's bytes. The TCP port accepts in every state.
 */
export function serveDns(host, { family = 4, state = "well", at = address(host, family) } = {}) {
  const where = { hostname: at, port: 53 };
  const udp = inHost(host, () => Deno.listenDatagram({ transport: "udp", ...where }));
  const tcp = inHost(host, () => Deno.listen(where));
  const server = {
    state,
    asked: [],
    queries: [],
    [Symbol.dispose]: () => (udp.close(), tcp.close()),
  };
  const answer = (bytes, transport) => {
    const query = dnsPacket.decode(Buffer.from(bytes));
    server.queries.push(query);
    server.asked.push(query.questions[0].name);
    return (STATES[server.state] ?? server.state)(query, bytes, transport);
  };
  const ignore = () => {};
  (async () => {
    for await (const [bytes, client] of udp) {
      Promise.resolve(answer(bytes, "udp")).then((reply) => reply && udp.send(reply, client))
        .catch(ignore);
    }
  })().catch(ignore);
  const serveTcp = async (accepted) => {
    using connection = accepted;
    for (let bytes; (bytes = await readFramed(connection, 65_535));) {
      const reply = await answer(bytes, "tcp");
      if (reply) await writeFramed(connection, reply);
    }
  };
  (async () => {
    for await (const connection of tcp) serveTcp(connection).catch(ignore);
  })().catch(ignore);
  return server;
}

let lastId = 0;

export const queryFor = (name, type = "A", { size, ...opt } = {}) =>
  dnsPacket.encode({
    id: ++lastId & 0xffff,
    flags: dnsPacket.RECURSION_DESIRED,
    questions: [{ name, type }],
    additionals: size ? [{ type: "OPT", name: ".", udpPayloadSize: size, ...opt }] : [],
  });

export const framed = (bytes) =>
  Buffer.concat([Uint8Array.of(bytes.length >> 8, bytes.length), bytes]);

/** One socket of a client's, which may be used for many queries. */
export class DnsClient {
  #received = Buffer.alloc(0);

  constructor(
    { from = "a3", family = 4, to = dnsIp(family), port = 53, tcp, timeoutMs = RESOLVER_MS } = {},
  ) {
    Object.assign(this, { tcp, timeoutMs });
    this.socket = new Socket(from, family, tcp ? "tcp" : "udp");
    this.connect = () => (this.connect = undefined, this.socket.connect(to, port));
  }

  /** Resolves to the reply's bytes, or to "timeout" or "refused". */
  async exchange(bytes) {
    try {
      this.connect?.();
      await this.socket.send(this.tcp ? framed(bytes) : bytes, this.timeoutMs);
      for (;;) {
        const reply = await this.next();
        if (reply[0] === bytes[0] && reply[1] === bytes[1]) return reply;
      }
    } catch (error) {
      if (!["timeout", "refused"].includes(error.message)) throw error;
      return error.message;
    }
  }

  async next() {
    const receive = async () => (await this.socket.receive(this.timeoutMs)).bytes;
    if (!this.tcp) return Buffer.from(await receive());
    while (this.#received.length < 2 || this.#received.length < 2 + this.#received.readUInt16BE()) {
      const more = await receive();
      if (!more.length) throw new Error("refused");
      this.#received = Buffer.concat([this.#received, more]);
    }
    const [all, end] = [this.#received, 2 + this.#received.readUInt16BE()];
    this.#received = all.subarray(end);
    return all.subarray(2, end);
  }

  /** Resolves to the decoded reply, with its length in `bytes`. With none, `rcode` says why. */
  async ask(name, type, options) {
    const reply = await this.exchange(queryFor(name, type, options));
    return typeof reply === "string"
      ? { rcode: reply, answers: [] }
      : { ...dnsPacket.decode(reply), bytes: reply.length };
  }

  /** The sorted data of the records of that type or, if there are none, the response code. */
  async dig(name, type = "A", options) {
    const { rcode, answers } = await this.ask(name, type, options);
    const found = answers.filter((each) => each.type === type)
      .map(({ data }) => data.target ? `${data.port} ${data.target}` : String(data));
    return found.sort().join(", ") || rcode;
  }

  [Symbol.dispose]() {
    this.socket.close();
  }
}

export async function askDns(name, type, options) {
  using client = new DnsClient(options);
  return await client.ask(name, type, options);
}

export async function dig(name, type, options) {
  using client = new DnsClient(options);
  return await client.dig(name, type, options);
}

/** Waits until `web` has that answer: MARK from a stand-in, or its cluster IP from the agent. */
export function answeredBy(who, { client, ...options } = {}) {
  const ask = () =>
    client?.dig(`web.${ZONE}`) ?? dig(`web.${ZONE}`, "A", { timeoutMs: 300, ...options });
  return until(ask, who === "agent" ? clusterIp("web") : MARK, IN_TIME);
}

export async function staysWith(who, ms, options) {
  for (const end = performance.now() + ms; performance.now() < end; await sleep(50)) {
    const got = await dig(`web.${ZONE}`, "A", options);
    if (got !== (who === "agent" ? clusterIp("web") : MARK)) throw new Error(`Got ${got}`);
  }
}

/** Connects as an application does: it looks the Service up, and calls the address. */
export async function connectByName(lab, from, app, { family = 4, timeoutMs } = {}) {
  const found = await dig(`${app}.${ZONE}`, family === 4 ? "A" : "AAAA", {
    from,
    family,
    timeoutMs,
  });
  return /[.:]/.test(found) ? lab.connect(from, found, { timeoutMs }) : "unresolved";
}
