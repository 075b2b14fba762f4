export { readAccess } from "./access.ts";
