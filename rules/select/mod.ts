export * from "./backends.ts";
export * from "./claims.ts";
export * from "./frontends.ts";
export * from "./overrides.ts";
