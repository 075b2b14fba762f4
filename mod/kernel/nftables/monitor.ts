import { TABLE } from "../../../rules/nft/mod.ts";
import { sleep } from "../../async/mod.ts";
import { attributes, type Message, text } from "../netlink/message.ts";
import { FAMILY_NUMBERS, NetlinkSocket } from "../netlink/socket.ts";
import { TABLE_NAME } from "./dump.ts";

const NFTABLES_GROUP = 1 << 6;
const NEW_RULE = 0xa06;
const NEW_GENERATION = 0xa0f;
/** Enough for another program's load of some 100,000 rules. */
const QUEUE_BYTES = 32 << 20;
/** Busy neighbours are read in batches, so that they cost few wake-ups. */
const PAUSE_MS = 50;
const OUR_FAMILIES = Object.values(FAMILY_NUMBERS);

export interface ForeignChange {
  /** False where notifications were lost, and may all have been about other tables. */
  readonly certain: boolean;
  readonly rulesAdded: boolean;
}

/** Hears of each change that another program makes, to any table. */
export interface Overhearer {
  hear(message: Message): void;
  /** Some notifications were lost. */
  missed(): void;
}

/** Changes to edgeproxy's tables that the socket `ownPortId` did not make. */
export async function* foreignChanges(
  ownPortId: number,
  signal: AbortSignal,
  overhearers: readonly Overhearer[] = [],
): AsyncGenerator<ForeignChange> {
  using socket = new NetlinkSocket("netfilter", NFTABLES_GROUP);
  socket.ignoreSender(ownPortId);
  socket.growQueue(QUEUE_BYTES);
  for await (const _ of socket.wakeUps(signal)) {
    let [certain, rulesAdded] = [false, false];
    const complete = socket.drain((message) => {
      if (message.type === NEW_GENERATION) return;
      if (!isAboutOurTable(message)) {
        for (const each of overhearers) each.hear(message);
        return;
      }
      certain = true;
      rulesAdded ||= message.type === NEW_RULE;
    });
    if (!complete) overhearers.forEach((each) => each.missed());
    if (certain || !complete) yield { certain, rulesAdded };
    await sleep(PAUSE_MS);
  }
}

function isAboutOurTable({ body }: Message): boolean {
  // The table's name comes first, so its length alone rules out most of what others commit.
  const nameLength = body[4] - 4 - 1;
  if (body[6] === TABLE_NAME && nameLength !== TABLE.length) return false;
  return OUR_FAMILIES.includes(body[0]) &&
    text(attributes(body, 4)[TABLE_NAME]) === TABLE;
}
