export * from "./candidacy.ts";
export * from "./election.ts";
export * from "./neighbour.ts";
export * from "./packet.ts";
export * from "./timing.ts";
export * from "./vrrp.ts";
