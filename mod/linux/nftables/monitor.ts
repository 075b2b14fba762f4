import { attributes, FAMILY_NUMBERS, type Message, text } from "../../../rules/netlink/message.ts";
import { TABLE } from "../../../rules/nft/mod.ts";
import { TABLE_NAME } from "../../../rules/nft/netlink/constants.ts";
import { sleep } from "../../async/mod.ts";
import { NetlinkSocket } from "../netlink/socket.ts";

const NFTABLES_GROUP = 7;
const NEW_GENERATION = 0xa0f;
/** Enough for another program's load of some 100,000 rules. */
const QUEUE_BYTES = 32 << 20;
/** Busy neighbours are read in batches, so that they cost few wake-ups. */
const PAUSE_MS = 50;
const OUR_FAMILIES = Object.values(FAMILY_NUMBERS);

export interface ForeignChange {
  /** False where notifications were lost, and may all have been about other tables. */
  readonly certain: boolean;
}

/** Hears of each change that another program makes, to any table. */
export interface RulesetListener {
  hear(message: Message): void;
  /** Some notifications were lost. */
  missed(): void;
}

/** Listens to nftables' notifications. */
export class Monitor {
  readonly overhearers: RulesetListener[] = [];
  #socket?: NetlinkSocket;
  #hasMissed = false;

  /** `ownPortId` names the socket by which this process commits. */
  constructor(private readonly ownPortId: () => number) {}

  get isListening(): boolean {
    return this.#socket !== undefined;
  }

  listen(isOn: boolean): void {
    this.#socket?.setMembership(NFTABLES_GROUP, isOn);
  }

  /** Another program has committed while we did not listen. */
  missed(): void {
    this.#hasMissed = true;
    this.#socket?.wake();
  }

  /** Others' changes to edgeproxy's tables. One iteration at a time. */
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
      if (message.type === NEW_GENERATION) return;
      if (!isAboutOurTable(message)) {
        for (const each of this.overhearers) each.hear(message);
        return;
      }
      certain = true;
    }) && !this.#hasMissed;
    this.#hasMissed = false;
    if (!complete) this.overhearers.forEach((each) => each.missed());
    return certain || !complete ? { certain } : undefined;
  }
}

function isAboutOurTable({ body }: Message): boolean {
  // The table's name comes first, so its length alone rules out most of what others commit.
  const nameLength = body[4] - 4 - 1;
  if (body[6] === TABLE_NAME && nameLength !== TABLE.length) return false;
  return OUR_FAMILIES.includes(body[0]) &&
    text(attributes(body, 4)[TABLE_NAME]) === TABLE;
}
