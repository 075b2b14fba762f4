/** Hands batches to the kernel, which has judged each by the time that the call returns. */
import { SystemError } from "../libc.ts";
import { attributes, networkNumber } from "../netlink/message.ts";
import { errorIn, netfilterHeader, NetlinkSocket } from "../netlink/socket.ts";
import { emptyBatch } from "./batch.ts";
import { Refusal } from "./libnftables.ts";
import { ThreadChoice } from "./thread_choice.ts";

const GET_GENERATION = 0xa10;
const GENERATION_ID = 1;
const WHAT = "Could not change the ruleset";

/** Call one method at a time. */
export class BatchSocket {
  readonly #socket = new NetlinkSocket("netfilter");
  readonly #thread = new ThreadChoice();

  get portId(): number {
    return this.#socket.portId;
  }

  /** All of it, or with a Refusal none. */
  async commit(batch: Uint8Array<ArrayBuffer>): Promise<void> {
    const socket = this.#socket;
    try {
      await this.#thread.run(batch.length, () => socket.send(batch), () => socket.sendAside(batch));
    } catch (error) {
      throw error instanceof SystemError ? new Refusal(error.message) : error;
    }
    // Only a failure is answered, once for each message that fails.
    let code = 0;
    const complete = socket.drain((message) => code ||= errorIn(message));
    if (code) throw new Refusal(new SystemError(WHAT, code).message);
    if (!complete) throw new Refusal(`${WHAT}: No buffer space available`);
  }

  /** Goes up by one with each commit, whoever makes it. */
  generation(): number {
    const [{ body }] = this.#socket.request(GET_GENERATION, netfilterHeader(0));
    return networkNumber(attributes(body, 4)[GENERATION_ID]);
  }

  /** Resolves once a commit that is under way, whoever's, has sent its notifications. */
  outwaitCommit(): Promise<void> {
    return this.commit(emptyBatch());
  }
}
