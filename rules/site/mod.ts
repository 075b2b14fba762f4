export * from "./holds.ts";
export * from "./liveness.ts";
export * from "./marked_unready.ts";
export * from "./pod_addresses.ts";
