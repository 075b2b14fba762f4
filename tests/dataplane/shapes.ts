/** One Service, in the shapes between which it changes. */
import { service, slice } from "../rules/model.ts";

/** Makes one slice from each group of `[count, port, first address]`. */
export const endpoints = (...groups) =>
  [0, 1].map((i) => {
    const [count = 0, port = 8080, first = 1 + 150 * i] = groups[i] ?? [];
    const pods = Array.from({ length: count }, (_, n) => ({
      address: `10.244.2.${first + n}`,
      node: n ? "there" : "here",
    }));
    const ports = [{ name: "", protocol: "tcp", port }];
    return slice("web", pods, { name: `web-${i}`, family: "ip", ports });
  });

export const web = (fields) =>
  service("web", {
    loadBalancerIPs: ["203.0.113.1"],
    ports: [{ name: "", protocol: "tcp", port: 80, nodePort: 30_000 }],
    ...fields,
  });
