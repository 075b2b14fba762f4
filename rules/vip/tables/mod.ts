export * from "./link.ts";
export * from "./reading.ts";
export * from "./responder.ts";
export * from "./traffic.ts";
