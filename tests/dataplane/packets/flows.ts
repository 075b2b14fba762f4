import { FAMILIES } from "../../lab/mod.ts";

/** Opens a lasting UDP socket for each row of a packet table, in each family. */
export function openFlows(lab, rows) {
  const flows = rows.flatMap(([from, target, , via]) =>
    FAMILIES.map((family) =>
      lab.open(from, target, { ...via, family, protocol: "udp", timeoutMs: 100 })
    )
  );
  return {
    /** Everyone who answers now, sorted. */
    answers: async () => [...new Set(await Promise.all(flows.map((flow) => flow.who())))].sort(),
    [Symbol.dispose]: () => flows.forEach((flow) => flow.close()),
  };
}
