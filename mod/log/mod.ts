export * from "./escape.ts";
export * from "./log.ts";
export * from "./operator_error.ts";
