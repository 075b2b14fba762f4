/** SCTP without SCTP sockets: a real INIT on a raw socket, and a look at where it arrives. */
import ipaddr from "ipaddr.js";
import { familyOf, NoAnswer, Socket } from "./socket.ts";
import { HOSTS } from "./topology.ts";
import { sleep } from "./until.ts";

const [CHECKSUM_AT, TAG_AT, INIT] = [8, 16, 1];

function crc32c(packet) {
  let crc = ~0;
  for (const [i, byte] of packet.entries()) {
    crc ^= i >= CHECKSUM_AT && i < CHECKSUM_AT + 4 ? 0 : byte;
    for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0x82f63b78 : 0);
  }
  return ~crc >>> 0;
}

function initPacket(sourcePort, port, tag) {
  const packet = new Uint8Array(32);
  const view = new DataView(packet.buffer);
  view.setUint16(0, sourcePort);
  view.setUint16(2, port);
  packet.set([INIT, 0, 0, 20], 12);
  view.setUint32(TAG_AT, tag);
  // A window of 65,535 bytes, one stream each way, and the first sequence number.
  packet.set([0, 0, 255, 255, 0, 1, 0, 1, 0, 0, 0, 1], 20);
  view.setUint32(CHECKSUM_AT, crc32c(packet), true);
  return packet;
}

function arrival(who, { bytes, from }, tag) {
  // Only IPv4's raw sockets give the IP header.
  const isV4 = familyOf(from) === 4;
  const packet = bytes.slice(isV4 ? (bytes[0] & 0xf) * 4 : 0);
  const view = new DataView(packet.buffer);
  if (packet.length < 32 || view.getUint32(TAG_AT) !== tag) return;
  if (view.getUint32(CHECKSUM_AT, true) !== crc32c(packet)) return { who: "bad checksum" };
  const address = isV4 ? ipaddr.fromByteArray([...bytes.subarray(16, 20)]).toString() : undefined;
  return { who, address, port: view.getUint16(2), source: from, sourcePort: view.getUint16(0) };
}

let nextPort = 20_000;

export async function probeSctp(host, ip, { port = 80, source, sourcePort, timeoutMs = 700 } = {}) {
  using sockets = new DisposableStack();
  const open = (where) => sockets.use(new Socket(where, familyOf(ip), "sctp"));
  const listeners = HOSTS.map((who) => [who, open(who)]);
  const sender = open(host);
  const tag = crypto.getRandomValues(new Uint32Array(1))[0] || 1;
  try {
    if (source) sender.bind(source, 0);
    sender.connect(ip, port);
    sender.sendNow(initPacket(sourcePort ?? nextPort++, port, tag));
    for (let waited = 0; waited < timeoutMs; waited += 5) {
      for (const [who, listener] of listeners) {
        while (listener.isReadable()) {
          const reply = arrival(who, listener.receiveNow(), tag);
          if (reply) return reply;
        }
      }
      // Throws if an ICMP error has come back.
      if (sender.isReadable()) sender.receiveNow();
      await sleep(5);
    }
    return { who: "timeout" };
  } catch (error) {
    if (error instanceof NoAnswer) return { who: error.message };
    throw error;
  }
}
