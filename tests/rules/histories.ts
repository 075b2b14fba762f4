/** Random histories of a cluster with so few names and addresses that its Services collide. */
import * as fc from "fast-check";
import { NODE } from "./model.ts";

export const SEED = Number(Deno.env.get("SEED") ?? 20_261_225);
export const runs = (numRuns) => ({ seed: SEED, numRuns, endOnFailure: true });

const NAMES = ["a", "b", "c", "d"].map((name) => `default/${name}`);
const maybe = (arbitrary) => fc.option(arbitrary, { nil: undefined, freq: 2 });
const rarely = (arbitrary) => fc.oneof({ weight: 3, arbitrary: fc.constant(undefined) }, arbitrary);
const SHARED_ADDRESSES = ["203.0.113.1", "10.96.0.1", "192.0.2.1", "2001:db8:f::1", "2001:db8::1"];
const PORTS = [["web", "tcp"], ["dns", "udp"], ["signal", "sctp"]];
const MANY_ADDRESSES = Array.from({ length: 26 }, (_, i) => `203.0.113.${i + 1}`);
const MANY_RANGES = Array.from({ length: 9 }, (_, i) => `172.16.${i}.0/24`);

const ports = (fields) =>
  fc.subarray(PORTS).chain((chosen) =>
    fc.tuple(
      ...chosen.map(([name, protocol]) =>
        fc.record({ name: fc.constant(name), protocol: fc.constant(protocol), ...fields })
      ),
    )
  );

const service = fc.record({
  kind: fc.constant("Service"),
  key: fc.constantFrom(...NAMES),
  created: fc.nat(2),
  clusterIPs: fc.integer({ min: 1, max: 6 })
    .chain((n) => fc.subarray([`10.96.0.${n}`, `fd00:96::${n}`], { minLength: 1 })),
  ports: ports({
    port: fc.constantFrom(80, 30_000),
    nodePort: maybe(fc.constantFrom(30_000, 30_001)),
  }),
  externalIPs: maybe(
    fc.oneof({ weight: 5, arbitrary: fc.subarray(SHARED_ADDRESSES) }, fc.constant(MANY_ADDRESSES)),
  ),
  loadBalancerIPs: maybe(fc.subarray(SHARED_ADDRESSES)),
  sourceRanges: maybe(fc.oneof(
    fc.subarray(["10.0.0.0/8", "10.1.0.0/16", "192.0.2.0/24", "2001:db8::/32"]),
    fc.constant(MANY_RANGES),
  )),
  internalLocal: rarely(fc.constant(true)),
  externalLocal: maybe(fc.constant(true)),
  affinitySeconds: rarely(fc.constantFrom(10, 10_800)),
});

const endpointTraits = fc.record({
  state: fc.constantFrom("ready", "ready", "ready", "terminating", "unready"),
  node: fc.constantFrom("here", "there", undefined),
  forZones: rarely(fc.constantFrom(["a"], ["b"])),
});

const slice = fc.record({
  key: fc.constantFrom(..."123456").map((n) => `default/slice-${n}`),
  service: fc.constantFrom(...NAMES),
  family: fc.constantFrom("ip", "ip", "ip6"),
  ports: ports({ port: fc.constantFrom(8080, 8080, 8081) }),
  // The counts straddle the sizes at which a frontend moves to another chain.
  count: fc.constantFrom(0, 1, 1, 2, 2, 3, 5, 8, 9, 20, 140),
  first: fc.nat(4),
  traits: fc.array(endpointTraits, { minLength: 1, maxLength: 3 }),
}).map(({ count, first, traits, ...fields }) => ({
  kind: "EndpointSlice",
  ...fields,
  endpoints: Array.from({ length: count }, (_, i) => ({
    address: fields.family === "ip" ? `10.244.2.${first + i + 1}` : `fd00:244::${first + i + 1}`,
    ...traits[i % traits.length],
  })),
}));

const node = fc.record({
  zone: fc.constantFrom("a", "b"),
  addresses: fc.subarray(NODE.addresses),
}).map((fields) => ({ ...NODE, ...fields }));

const serviceCidr = fc.subarray(["10.96.0.0/16", "fd00:96::/112"])
  .map((cidrs) => ({ kind: "ServiceCIDR", key: "kubernetes", cidrs }));

const object = fc.oneof(
  { weight: 8, arbitrary: service },
  { weight: 12, arbitrary: slice },
  { weight: 1, arbitrary: node },
  { weight: 1, arbitrary: serviceCidr },
);

const change = fc.tuple(object, fc.nat(5)).map(([object, die]) => ({
  kind: object.kind,
  key: object.key,
  object: die === 0 ? undefined : object,
}));

const podAddress = fc.integer({ min: 1, max: 6 })
  .chain((n) => fc.constantFrom(`10.244.2.${n}`, `fd00:244::${n}`));

const overrides = fc.array(
  podAddress.chain((address) =>
    fc.tuple(
      fc.constant(address),
      fc.record({
        address: rarely(fc.constantFrom("1", "7").map((digit) => address.slice(0, -1) + digit)),
        unconfirmed: rarely(fc.constant("reboot")),
        node: rarely(fc.constantFrom("down", "flapping")),
        deadPorts: fc.subarray([8080, 8081]),
        isDead: fc.boolean(),
      }),
    )
  ),
  { maxLength: 4 },
).map((entries) => new Map(entries));

/** A list of batches of changes, with one batch for each commit. */
export const history = fc.array(fc.array(change, { minLength: 1, maxLength: 4 }), {
  minLength: 6,
  maxLength: 16,
});

export const settings = fc.record({
  masqueradeAll: fc.boolean(),
  serviceCounters: fc.boolean(),
});

/** The overrides in force at each commit of a history. */
export const overrideHistory = fc.array(overrides, { minLength: 16, maxLength: 16 });
