export * from "./state_machine.ts";
export * from "./election.ts";
export * from "./timing.ts";
export * from "./vrrp.ts";
