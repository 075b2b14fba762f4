import { TABLE } from "../../../rules/nft/names.ts";
import { attributes, type Message, text } from "../netlink/message.ts";
import { FAMILY_NUMBERS, NETLINK_NETFILTER, NetlinkSocket } from "../netlink/socket.ts";
import { TABLE_NAME } from "./dump.ts";

const NFTABLES_GROUP = 1 << 6;
const NEW_RULE = 0xa06;
const NEW_GENERATION = 0xa0f;
/** Enough for another program's load of some 100,000 rules. */
const QUEUE_BYTES = 32 << 20;
/** Busy neighbours are read in batches, so that they cost few wake-ups. */
const PAUSE_MS = 50;
const OUR_FAMILIES = Object.values(FAMILY_NUMBERS);

export interface Disturbance {
  /** False where notifications were lost, and may all have been about other tables. */
  readonly certain: boolean;
  readonly rulesAdded: boolean;
}

/** Hears of changes to edgeproxy's tables that the socket `ownPortId` did not make. */
export class NftMonitor {
  readonly #socket = new NetlinkSocket(NETLINK_NETFILTER, NFTABLES_GROUP);

  constructor(ownPortId: number) {
    this.#socket.ignoreSender(ownPortId);
    this.#socket.growQueue(QUEUE_BYTES);
  }

  async watch(disturbed: (how: Disturbance) => void, signal: AbortSignal): Promise<void> {
    using socket = this.#socket;
    for await (const _ of socket.wakeUps(signal)) {
      let [certain, rulesAdded] = [false, false];
      const complete = socket.drain((message) => {
        if (!isAboutOurTable(message)) return;
        certain = true;
        rulesAdded ||= message.type === NEW_RULE;
      });
      if (certain || !complete) disturbed({ certain, rulesAdded });
      await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
    }
  }
}

function isAboutOurTable({ type, body }: Message): boolean {
  // The table's name comes first, so its length alone rules out most of what others commit.
  const nameLength = body[4] - 4 - 1;
  if (body[6] === TABLE_NAME && nameLength !== TABLE.length) return false;
  return type !== NEW_GENERATION && OUR_FAMILIES.includes(body[0]) &&
    text(attributes(body, 4)[TABLE_NAME]) === TABLE;
}
