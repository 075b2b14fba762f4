export * from "./log.ts";
export * from "./operator_error.ts";
