import { service } from "../lab/mod.ts";

const SERVICES = 24;
const OBJECTS_A_SERVICE = 3;
const SIZES = [0, 1, 1, 2, 2, 3, 3, 5, 8, 9, 40, 140];

/** The same choices for the same seed, from a linear congruential generator's high bits. */
export function seeded(seed) {
  let state = seed >>> 0;
  const below = (n) => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return Math.floor(state / 2 ** 32 * n);
  };
  return { below, pick: (items) => items[below(items.length)], oneIn: (n) => below(n) === 0 };
}

function randomEndpoints({ below, pick, oneIn }) {
  // A wide pool, so that whatever is kept for each address ever seen shows as growth.
  const [subnet, first] = [32 + below(200), 1 + below(100)];
  return Array.from({ length: pick(SIZES) }, (_, i) => ({
    host: { 4: `10.244.${subnet}.${first + i}`, 6: `fd00:244:0:${subnet}::${first + i}` },
    nodeName: pick(["node-a", "node-b", undefined]),
    ...oneIn(6) && { ready: false, serving: oneIn(2), terminating: true },
  }));
}

function randomSpec({ below, pick, oneIn }, n) {
  // Few outer addresses, so that Services contest them.
  const outer = () => [`192.0.2.${1 + below(4)}`, `2001:db8::${1 + below(4)}`];
  const type = pick(["ClusterIP", "NodePort", "LoadBalancer"]);
  const local = type !== "ClusterIP" && oneIn(2);
  return {
    protocols: pick([["TCP"], ["UDP"], ["TCP", "UDP"], ["TCP", "SCTP"]]),
    ...oneIn(4) && { sessionAffinity: "ClientIP" },
    ...oneIn(5) && { internalTrafficPolicy: "Local" },
    ...oneIn(4) && { externalIPs: outer() },
    ...type !== "ClusterIP" && { nodePort: 31000 + n },
    ...local && { externalTrafficPolicy: "Local" },
    ...type === "LoadBalancer" && {
      ingress: outer(),
      healthCheckNodePort: local ? 32000 + n : undefined,
      loadBalancerSourceRanges: oneIn(2) ? [`10.${below(255)}.0.0/16`, "fd00:250::/64"] : undefined,
    },
  };
}

/** Makes, changes and deletes Services and their slices. */
export function churner(lab, random) {
  const living = new Map();
  let [born, written] = [0, 0];
  const remove = (names) => {
    written += names.length * OBJECTS_A_SERVICE;
    return lab.remove(names);
  };
  return {
    /** How many objects have been written or deleted. */
    changesSoFar: () => written,
    async change() {
      const n = random.below(SERVICES);
      const old = living.get(n);
      if (old && random.oneIn(8)) {
        living.delete(n);
        return await remove([old.name]);
      }
      // No name or cluster IP returns, so that whatever is kept for each ever seen shows as growth.
      const name = old?.name ?? `churn-${born++}`;
      const reshaped = !old || random.oneIn(4);
      const spec = reshaped ? randomSpec(random, n) : old.spec;
      living.set(n, { name, spec });
      const objects = service(name, { ...spec, endpoints: randomEndpoints(random) });
      const changed = reshaped ? objects : objects.slice(1);
      written += changed.length;
      await lab.apply(random.oneIn(2) ? changed : changed.toReversed());
    },
    async clear() {
      await remove([...living.values()].map(({ name }) => name));
      living.clear();
    },
  };
}
