export * from "./census.ts";
export * from "./differences.ts";
export * from "./overridden.ts";
export * from "./service_reports.ts";
export * from "./trace/explain.ts";
export * from "./trace/target.ts";
export * from "./trace/types.ts";
export * from "./words.ts";
