export * from "./attempt.ts";
export * from "./mutex.ts";
export * from "./sleep.ts";
