export * from "./election.ts";
export * from "./merit.ts";
export * from "./state_machine.ts";
export * from "./timing.ts";
export * from "./vrrp.ts";
