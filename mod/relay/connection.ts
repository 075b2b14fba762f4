/**
 * One side of a relayed connection. The remote end gets a FIN only if the other side has sent one.
 * Any other ending is a reset, even if the agent is killed, so that a truncated response never
 * looks complete.
 */
import { TcpSocket, TcpState } from "../linux/sockets/tcp.ts";

const BUFFER_BYTES = 32 * 1024;

export class RelayedConnection {
  /** Absent after `close`, or if the remote end had already reset the connection. */
  #socket?: TcpSocket;
  #isClosed = false;
  #hasSentFin = false;
  /** Resolves to the error of the last write, if it has one. */
  #writing?: Promise<unknown>;

  constructor(readonly tcp: Deno.TcpConn) {
    this.#socket = TcpSocket.of(tcp);
    this.#socket?.resetOnExit(true);
  }

  /** Whether the remote end has acknowledged every byte and our FIN, and has not sent its own. */
  get isDelivered(): boolean {
    return this.#socket?.state === TcpState.FIN_WAIT2;
  }

  /** Returns null only for a FIN. After a reset it returns the earlier bytes, and then rejects. */
  async read(buffer: Uint8Array): Promise<number | null> {
    const length = await this.tcp.read(buffer);
    if (length !== null || this.#socket && this.#socket.state !== TcpState.CLOSE) return length;
    // The kernel reports a reset only once. If a write gets that error, reads see an ordinary end
    // of stream. EPIPE means that the reset came after the FIN, so the stream was complete.
    const failure = await this.#writing;
    if (failure && !(failure instanceof Deno.errors.BrokenPipe)) throw failure;
    return null;
  }

  /** Returns false if the remote end accepts no more data. */
  async write(bytes: Uint8Array): Promise<boolean> {
    const writeAll = async (): Promise<void> => {
      for (let done = 0; done < bytes.length;) done += await this.tcp.write(bytes.subarray(done));
    };
    return !await (this.#writing = writeAll().catch((error) => error));
  }

  /** After this, the kernel delivers the queued data even if the agent dies. */
  async sendFin(): Promise<void> {
    this.#hasSentFin = true;
    this.#socket?.resetOnExit(false);
    // This fails if the remote end has gone, which the copy in the other direction reports.
    await this.tcp.closeWrite().catch(() => {});
  }

  close(): void {
    if (this.#isClosed) return;
    this.#isClosed = true;
    // A reset discards queued data, so do not reset while a complete stream is still in flight.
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
  onData: (from: RelayedConnection) => void,
): Promise<void> {
  for (const { tcp } of [one, other]) {
    tcp.setNoDelay(true);
    tcp.setKeepAlive(true);
  }
  await Promise.all([copy(one, other, onData), copy(other, one, onData)]);
}

/** Does not read again until the last piece is written, so a slow reader slows the sender. */
async function copy(
  from: RelayedConnection,
  to: RelayedConnection,
  onData: (from: RelayedConnection) => void,
): Promise<void> {
  const buffer = new Uint8Array(BUFFER_BYTES);
  for (let length; (length = await from.read(buffer)) !== null;) {
    onData(from);
    if (await to.write(buffer.subarray(0, length))) continue;
    // `to` has gone, perhaps after a last response that the other direction has yet to deliver. The
    // sender may not read that until it has finished sending, so discard what it sends.
    while (!from.isDelivered && await from.read(buffer) !== null);
    return;
  }
  await to.sendFin();
}
