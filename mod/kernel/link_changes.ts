import { ADDRESS_GROUPS, isRenewal } from "./interface_addresses.ts";
import { NetlinkSocket } from "./netlink/socket.ts";

const LINK_GROUP = 1;

/** For a caller that wakes often anyway. It listens from the moment that it is made. */
export class LinkChanges implements Disposable {
  readonly #socket = new NetlinkSocket("route", LINK_GROUP | ADDRESS_GROUPS);

  /** Whether an interface or an address has changed since the last call. */
  happened(): boolean {
    return this.#socket.hasNews((message) => !isRenewal(message));
  }

  [Symbol.dispose](): void {
    this.#socket[Symbol.dispose]();
  }
}
