export { clusterIdentity } from "./access.ts";
