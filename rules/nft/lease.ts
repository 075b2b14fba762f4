export * from "./precedence.ts";
