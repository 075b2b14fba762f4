export * from "./link.ts";
export * from "./responder.ts";
export * from "./traffic.ts";
