export * from "./attempt.ts";
export * from "./deadline.ts";
export * from "./garbage.ts";
export * from "./lazy_retry.ts";
export * from "./mutex.ts";
export * from "./sleep.ts";
export * from "./token_bucket.ts";
