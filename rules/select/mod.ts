export * from "./backends.ts";
export * from "./candidates.ts";
export * from "./claims.ts";
export * from "./frontends.ts";
export * from "./nearness.ts";
export * from "./overrides.ts";
