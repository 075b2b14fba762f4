/** Receives nftables' notifications, to detect the changes that other programs make. */
import { attributes, FAMILY_NUMBERS, type Message, text } from "../../../rules/netlink/message.ts";
import { TABLE } from "../../../rules/nft/mod.ts";
import { TABLE_NAME } from "../../../rules/nft/netlink/constants.ts";
import { sleep } from "../../async/mod.ts";
import { NetlinkSocket } from "../netlink/socket.ts";

// From linux/netfilter/nfnetlink.h and nf_tables.h.
const NFNLGRP_NFTABLES = 7;
const NFT_MSG_NEWGEN = 0xa0f;

/** The receive buffer is large enough for another program to load about 100,000 rules. */
const QUEUE_BYTES = 32 << 20;
/** Pausing between reads batches a busy program's notifications, which saves wake-ups. */
const PAUSE_MS = 50;
const OUR_FAMILIES = Object.values(FAMILY_NUMBERS);

export interface ForeignChange {
  /** False if notifications were lost, so that the change may have been to other tables only. */
  readonly certain: boolean;
}

/** Receives the notifications about tables other than edgeproxy's. */
export interface RulesetListener {
  notified(message: Message): void;
  /** Called when some notifications were lost. */
  missed(): void;
}

export class Monitor {
  readonly listeners: RulesetListener[] = [];
  #socket?: NetlinkSocket;
  #hasMissed = false;

  /** `ownPortId` identifies the socket that this process commits through. */
  constructor(private readonly ownPortId: () => number) {}

  get isListening(): boolean {
    return this.#socket !== undefined;
  }

  listen(isOn: boolean): void {
    this.#socket?.setMembership(NFNLGRP_NFTABLES, isOn);
  }

  /** Records that another program committed while the monitor was unsubscribed. */
  missed(): void {
    this.#hasMissed = true;
    this.#socket?.wake();
  }

  /** Yields when another program changes edgeproxy's tables. Run only one iteration at a time. */
  async *foreignChanges(signal: AbortSignal): AsyncGenerator<ForeignChange> {
    using socket = this.#socket = new NetlinkSocket("netfilter");
    try {
      socket.ignoreSender(this.ownPortId());
      socket.growQueue(QUEUE_BYTES);
      this.listen(true);
      for await (const _ of socket.wakeUps(signal)) {
        const change = this.#drain(socket);
        if (change) yield change;
        await sleep(PAUSE_MS);
      }
    } finally {
      this.#socket = undefined;
    }
  }

  #drain(socket: NetlinkSocket): ForeignChange | undefined {
    let certain = false;
    const complete = socket.drain((message) => {
      if (message.type === NFT_MSG_NEWGEN) return;
      if (!isAboutOurTable(message)) {
        for (const each of this.listeners) each.notified(message);
        return;
      }
      certain = true;
    }) && !this.#hasMissed;
    this.#hasMissed = false;
    if (!complete) this.listeners.forEach((each) => each.missed());
    return certain || !complete ? { certain } : undefined;
  }
}

function isAboutOurTable({ body }: Message): boolean {
  // The table's name is the first attribute, so its length alone rules out most other tables
  // without decoding the message.
  const nameLength = body[4] - 4 - 1;
  if (body[6] === TABLE_NAME && nameLength !== TABLE.length) return false;
  return OUR_FAMILIES.includes(body[0]) &&
    text(attributes(body, 4)[TABLE_NAME]) === TABLE;
}
