import { type Command, objectOf } from "../../../rules/nft/json.ts";
import { Errno, SystemError } from "../libc.ts";

const SHORTAGES: readonly number[] = [Errno.ENOMEM, Errno.ENOBUFS, Errno.EAGAIN, Errno.EINTR];

/** The kernel has refused a transaction, and applied none of it. */
export class Refusal extends SystemError {
  /** `command` is the first one that failed. It is absent if the batch failed as a whole. */
  constructor(errno: number, readonly command?: Command) {
    super(`Could not ${command ? describe(command) : "change the ruleset"}`, errno);
  }

  /**
   * Whether the host ran short of a resource, in which case the transaction itself may be valid.
   */
  get isShortage(): boolean {
    return SHORTAGES.includes(this.errno);
  }
}

/** Returns the start of the equivalent nft command, such as `add rule ip edgeproxy services`. */
function describe(command: Command): string {
  const [[kind, object]] = Object.entries(objectOf(command));
  const words = [Object.keys(command)[0], kind, object.family, object.table];
  return [...words, object.name ?? object.chain].filter(Boolean).join(" ");
}
