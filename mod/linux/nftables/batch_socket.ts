/** Hands batches to the kernel, which has judged each by the time that the call returns. */
import { attributes, hostUint32, networkNumber } from "../../../rules/netlink/message.ts";
import type { Command } from "../../../rules/nft/json.ts";
import { Errno, SystemError } from "../libc.ts";
import { errorIn, netfilterHeader, NetlinkSocket } from "../netlink/socket.ts";
import { Refusal } from "./refusal.ts";

const GET_GENERATION = 0xa10;
const GENERATION_ID = 1;
/** An error holds the errno, and then the header of the request. */
const SEQUENCE_AT = 4 + 8;
const SMALL_BATCH_BYTES = 16 * 1024;
const QUICK_MS = 10;

/** Call one method at a time. */
export class BatchSocket {
  readonly #socket = new NetlinkSocket("netfilter");
  #lastWasQuick = false;

  get portId(): number {
    return this.#socket.portId;
  }

  /** `batch` is `commands`, encoded. All of them are applied, or with a Refusal none. */
  async send(batch: Uint8Array<ArrayBuffer>, commands: readonly Command[]): Promise<void> {
    const start = performance.now();
    try {
      // A small batch is sent from this thread, since waking a worker would double its time. A
      // large one goes to a worker, so that health checks are still answered. So does any batch
      // after a slow one, as the kernel may be busy with another program's transaction.
      if (this.#lastWasQuick && batch.length < SMALL_BATCH_BYTES) this.#socket.send(batch);
      else await this.#socket.sendAside(batch);
    } catch (error) {
      throw error instanceof SystemError ? new Refusal(error.errno) : error;
    }
    this.#lastWasQuick = performance.now() - start < QUICK_MS;
    // The kernel answers only the messages that fail. The first is kept, as it may cause the rest.
    let refusal: Refusal | undefined;
    const complete = this.#socket.drain((message) => {
      refusal ??= new Refusal(
        errorIn(message),
        commands[hostUint32(message.body, SEQUENCE_AT) - 1],
      );
    });
    if (refusal || !complete) throw refusal ?? new Refusal(Errno.ENOBUFS);
  }

  /** Goes up by one with each commit, whoever makes it. */
  generation(): number {
    const [{ body }] = this.#socket.request(GET_GENERATION, netfilterHeader(0));
    return networkNumber(attributes(body, 4)[GENERATION_ID]);
  }
}
