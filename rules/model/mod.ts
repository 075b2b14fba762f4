export * from "./address.ts";
export * from "./cluster_state.ts";
export * from "./from_api.ts";
export * from "./node_context.ts";
export * from "./objects.ts";
export * from "./primary_address.ts";
export * from "./values.ts";
