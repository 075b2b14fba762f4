export * from "./header.ts";
export * from "./members.ts";
export * from "./probe.ts";
export * from "./reverse.ts";
export * from "./service.ts";
export * from "./status.ts";
export * from "./table.ts";
export * from "./zone.ts";
