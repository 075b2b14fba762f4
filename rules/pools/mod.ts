export * from "./applicant.ts";
export * from "./ledger.ts";
export * from "./plan.ts";
