/**
 * A TLS 1.2 server that presents any bytes as its certificates, without their key. No library
 * allows that.
 */
import * as crypto from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:net";

const [CHANGE_CIPHER, HANDSHAKE, APPLICATION_DATA] = [20, 22, 23];
const [CLIENT_HELLO, CLIENT_KEY_EXCHANGE, FINISHED] = [1, 16, 20];
const TLS_1_2 = [3, 3];
const ECDHE_ECDSA_AES_128_GCM = [0xc0, 0x2b];
const NAMED_P256 = [3, 0, 23];
const ECDSA_SHA256 = [4, 3];

const join = (...parts) => Buffer.concat(parts.map((part) => Buffer.from(part)));
const sized = (width, body) =>
  join(join([0], [body.length >> 8, body.length]).subarray(-width), body);
const message = (type, ...parts) => join([type], sized(3, join(...parts)));
const record = (type, body) => join([type], TLS_1_2, sized(2, body));

function expand(secret, label, seed, length) {
  const mac = (...parts) => crypto.createHmac("sha256", secret).update(join(...parts)).digest();
  const first = mac(label, seed);
  return join(mac(first, label, seed), mac(mac(first), label, seed)).subarray(0, length);
}

function converse(socket, certificates, signingKey, onRequest) {
  const [serverRandom, exchange] = [crypto.randomBytes(32), crypto.createECDH("prime256v1")];
  let clientRandom, transcript;

  function greet(hello) {
    clientRandom = hello.subarray(6, 38);
    const share = join(NAMED_P256, sized(1, exchange.generateKeys()));
    const signature = crypto.sign("sha256", join(clientRandom, serverRandom, share), signingKey);
    const flight = join(
      message(2, TLS_1_2, serverRandom, [0], ECDHE_ECDSA_AES_128_GCM, [0]),
      message(11, sized(3, join(...certificates.map((der) => sized(3, der))))),
      message(12, share, ECDSA_SHA256, sized(2, signature)),
      message(14),
    );
    transcript = join(hello, flight);
    socket.write(record(HANDSHAKE, flight));
  }

  function finish(theirShare) {
    const shared = exchange.computeSecret(theirShare.subarray(5));
    const master = expand(shared, "master secret", join(clientRandom, serverRandom), 48);
    const keys = expand(master, "key expansion", join(serverRandom, clientRandom), 40);
    const finished = (side, ...before) => {
      const hash = crypto.createHash("sha256").update(join(...before)).digest();
      return message(FINISHED, expand(master, `${side} finished`, hash, 12));
    };
    const ours = finished(
      "server",
      transcript,
      theirShare,
      finished("client", transcript, theirShare),
    );
    const sequence = Buffer.alloc(8);
    const cipher = crypto
      .createCipheriv("aes-128-gcm", keys.subarray(16, 32), join(keys.subarray(36), sequence))
      .setAAD(join(sequence, [HANDSHAKE], TLS_1_2, [0, ours.length]));
    const sealed = join(sequence, cipher.update(ours), cipher.final(), cipher.getAuthTag());
    socket.write(join(record(CHANGE_CIPHER, Buffer.of(1)), record(HANDSHAKE, sealed)));
  }

  let [unread, isSealed] = [Buffer.alloc(0), false];
  socket.on("error", () => {}).on("data", (bytes) => {
    unread = join(unread, bytes);
    while (unread.length >= 5 && unread.length >= 5 + unread.readUInt16BE(3)) {
      const [type, body] = [unread[0], unread.subarray(5, 5 + unread.readUInt16BE(3))];
      unread = unread.subarray(5 + body.length);
      if (type === CHANGE_CIPHER) isSealed = true;
      if (type === APPLICATION_DATA) return onRequest(socket.destroy());
      if (type !== HANDSHAKE || isSealed) continue;
      if (body[0] === CLIENT_HELLO) greet(body);
      if (body[0] === CLIENT_KEY_EXCHANGE) finish(body);
    }
  });
}

/**
 * `certificates` are DER and `signingKey` is P-256 PEM. `requests` counts the clients that sent
 * data.
 */
export async function startKeylessServer(certificates, signingKey) {
  const server = { requests: 0, [Symbol.dispose]: () => listener.close() };
  const listener = createServer((socket) =>
    converse(socket, certificates, signingKey, () => server.requests++)
  ).listen(0, "0.0.0.0");
  await once(listener, "listening");
  return Object.assign(server, { url: `https://127.0.0.1:${listener.address().port}` });
}
