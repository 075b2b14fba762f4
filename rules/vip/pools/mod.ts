export * from "./allocations.ts";
export * from "./plan.ts";
export * from "./range.ts";
