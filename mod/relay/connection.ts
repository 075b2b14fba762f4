/**
 * One side of a relayed connection. Its peer gets a FIN only if the other side has sent one. Any
 * other end is a reset, even if the agent is killed, so that half an answer never looks whole.
 */
import { TcpSocket, TcpState } from "../linux/sockets/tcp.ts";

const BUFFER_BYTES = 32 * 1024;

export class RelayedConnection {
  /** Absent once it is closed, or if its peer had reset it from the start. */
  #socket?: TcpSocket;
  #isClosed = false;
  #hasSentFin = false;
  /** Resolves to the error of the last write, if it has one. */
  #writing?: Promise<unknown>;

  constructor(readonly tcp: Deno.TcpConn) {
    this.#socket = TcpSocket.of(tcp);
    this.#socket?.resetOnExit(true);
  }

  /** Whether the peer has acknowledged every byte and the FIN, and has yet to send its own. */
  get isDelivered(): boolean {
    return this.#socket?.state === TcpState.FIN_WAIT2;
  }

  /** Null only for a FIN. Rejects after a reset, once the bytes that came before it are read. */
  async read(buffer: Uint8Array): Promise<number | null> {
    const length = await this.tcp.read(buffer);
    if (length !== null || this.#socket && this.#socket.state !== TcpState.CLOSE) return length;
    // The kernel reports a reset once. If a write gets that report, reads see an ordinary end.
    // EPIPE is its word for a reset that came after the FIN, when the stream was whole.
    const failure = await this.#writing;
    if (failure && !(failure instanceof Deno.errors.BrokenPipe)) throw failure;
    return null;
  }

  /** False if the peer takes no more. */
  async write(bytes: Uint8Array): Promise<boolean> {
    const writeAll = async (): Promise<void> => {
      for (let done = 0; done < bytes.length;) done += await this.tcp.write(bytes.subarray(done));
    };
    return !await (this.#writing = writeAll().catch((error) => error));
  }

  /** From here on the kernel delivers what is queued, whatever becomes of the agent. */
  async sendFin(): Promise<void> {
    this.#hasSentFin = true;
    this.#socket?.resetOnExit(false);
    // It fails if the peer has gone, which the other direction reports.
    await this.tcp.closeWrite().catch(() => {});
  }

  close(): void {
    if (this.#isClosed) return;
    this.#isClosed = true;
    // A reset discards what is queued, so a whole stream that is still on its way is spared it.
    if (!this.#hasSentFin || this.isDelivered) this.#socket?.reset();
    this.#socket?.forget();
    this.#socket = undefined;
    this.tcp.close();
  }
}

/** Copies both ways until both have ended. Rejects if either connection fails. */
export async function splice(
  one: RelayedConnection,
  other: RelayedConnection,
  heard: (from: RelayedConnection) => void,
): Promise<void> {
  for (const { tcp } of [one, other]) {
    tcp.setNoDelay(true);
    tcp.setKeepAlive(true);
  }
  await Promise.all([copy(one, other, heard), copy(other, one, heard)]);
}

/** Reads no more until the last piece is written, so a slow reader slows the sender. */
async function copy(
  from: RelayedConnection,
  to: RelayedConnection,
  heard: (from: RelayedConnection) => void,
): Promise<void> {
  const buffer = new Uint8Array(BUFFER_BYTES);
  for (let length; (length = await from.read(buffer)) !== null;) {
    heard(from);
    if (await to.write(buffer.subarray(0, length))) continue;
    // `to` has gone, perhaps after a last answer, which the other direction is to deliver. The
    // sender may not read that until it has sent all, so what it sends meanwhile is discarded.
    while (!from.isDelivered && await from.read(buffer) !== null);
    return;
  }
  await to.sendFin();
}
