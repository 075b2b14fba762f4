/**
 * A model of what a packet can see during a transaction. The kernel gives it the rules from when it
 * entered the hook, and the elements as they are at each lookup. An anonymous map is emptied when
 * its rule is replaced.
 */
import { anyContains, familyOf } from "../../rules/model/mod.ts";

const NOT_SERVED = "not served";
const PROTOCOLS = [6, 17, 132];
/** A pod, an outsider that most source ranges admit, and the node. */
const CLIENTS = {
  ip: ["10.244.2.200", "10.1.0.5", "192.0.2.1"],
  ip6: ["fd00:244::ffff", "2001:db8:5::5", "2001:db8::1"],
};

const keyText = (key) => key.concat?.join?.(" ") ?? String(key);

/** The rules and elements that a series of transactions leaves. */
export class Generation {
  constructor(earlier, commands = []) {
    this.rules = new Map(earlier?.rules);
    this.elements = new Map(earlier?.elements);
    for (const command of commands) {
      const [[verb, { chain, rule, element }]] = Object.entries(command);
      if (chain && verb !== "add") this.rules.delete(`${chain.family} ${chain.name}`);
      if (rule) {
        const name = `${rule.family} ${rule.chain}`;
        this.rules.set(name, [...this.rules.get(name) ?? [], rule.expr]);
      }
      for (const item of element?.elem ?? []) {
        const [key, value = true] = Array.isArray(item) ? item : [item];
        const name = `${element.family} @${element.name} ${keyText(key)}`;
        if (verb === "add") this.elements.set(name, value);
        else this.elements.delete(name);
      }
    }
  }
}

/** Returns each `address port` that a packet can reach, or NOT_SERVED. No `client` means any. */
function fates({ family, client, address, protocol, port }, before, after) {
  const found = new Set();
  const visited = new Set();
  const keyOf = (key) =>
    key.concat ? [address, protocol, port].slice(-key.concat.length).join(" ") : address;

  /** Returns each possible outcome of a lookup: the value, and the generation seen from then on. */
  function lookUp(expression, at, isReplaced) {
    if (!expression.map) return [[expression, at]];
    const { key, data } = expression.map;
    if (data.set) {
      return [
        ...data.set.map(([, value]) => [value, at]),
        ...isReplaced ? [[undefined, after]] : [],
      ];
    }
    return [...new Set([at, after])]
      .map((each) => [each.elements.get(`${family} ${data} ${keyOf(key)}`), each]);
  }

  function matches({ op, left, right }, at) {
    const isNode = client === CLIENTS[family][2];
    if (!client && (left.fib || right.prefix)) return [[true, at], [false, at]];
    if (left.fib) return [[isNode, at]];
    if (left.meta) return [[right === protocol, at]];
    if (left.numgen || right === "@affinity") return [[true, at], [false, at]];
    if (right === "@node-port-addresses") return [[!address, at]];
    if (!right.prefix) return lookUp({ map: { key: left, data: right } }, at);
    const isIn = anyContains([`${right.prefix.addr}/${right.prefix.len}`], client);
    return [[isIn === (op === "=="), at]];
  }

  /** `back` is the stack of places to which the jumps so far return. */
  function walk(chain, index, at, back = []) {
    const place = `${chain} ${index} ${at === after} ${back}`;
    if (visited.has(place)) return;
    visited.add(place);
    const rules = before.rules.get(`${family} ${chain}`);
    const [rule, isReplaced] = [rules?.[index], rules !== after.rules.get(`${family} ${chain}`)];
    if (!rule) return back.length ? walk(...back[0], at, back.slice(1)) : found.add(NOT_SERVED);
    const each = (ways, then) =>
      ways.forEach(([value, at]) => value ? then(value, at) : walk(chain, index + 1, at, back));
    const run = ([statement, ...rest], at) => {
      if (!statement) return walk(chain, index + 1, at, back);
      const { match, mangle, vmap, goto, jump, dnat, set } = statement;
      if (match) each(matches(match, at), (_, at) => run(rest, at));
      // The rest of the rule is the same for every token, so the last two outcomes cover all.
      else if (mangle) {
        each(lookUp(mangle.value, at, isReplaced).slice(-2), (_, at) => run(rest, at));
      } else if (set) run(rest, at);
      else if (vmap) each(lookUp({ map: vmap }, at), (verdict, at) => run([verdict], at));
      else if (goto) walk(goto.target, 0, at, back);
      else if (jump) walk(jump.target, 0, at, [[chain, index + 1], ...back]);
      else if (!dnat) found.add(NOT_SERVED);
      else {
        each(
          lookUp(dnat.addr, at, isReplaced),
          (to, at) => each(lookUp(dnat.port, at), (port) => found.add(`${to} ${port}`)),
        );
      }
    };
    run(rule, at);
  }

  walk("services", 0, before);
  return found;
}

function* packetsTo(...generations) {
  const keys = new Set(
    generations.flatMap(({ elements }) => [...elements.keys()]).flatMap((name) => {
      const [family, , ...key] = name.split(" ");
      return PROTOCOLS.includes(Number(key.at(-2))) ? JSON.stringify([family, ...key]) : [];
    }),
  );
  for (const [family, ...key] of keys.values().map((each) => JSON.parse(each))) {
    const [address, protocol, port] = key.length === 2 ? [undefined, ...key] : key;
    for (const client of CLIENTS[address ? familyOf(address) : family]) {
      yield { family, client, address, protocol: Number(protocol), port };
    }
  }
}

/** Lists the packets in flight that may be lost, or sent to neither an old nor a new endpoint. */
export function mishaps(before, after) {
  const settled = (packet) => fates(packet, before, before).union(fates(packet, after, after));
  return [...packetsTo(before, after)].flatMap((packet) =>
    [...fates(packet, before, after).difference(settled(packet))]
      .filter((fate) => fate === NOT_SERVED || !settled({ ...packet, client: undefined }).has(fate))
      .map((fate) => `${Object.values(packet).join(" ")}: ${fate}`)
  );
}

/** Where each packet can end while nothing changes. */
export function servedBy(generation, packets) {
  return [...packetsTo(packets)].map((each) => [...fates(each, generation, generation)].sort());
}
