import { main } from "./mod/cli/program.ts";

// Avoid top-level await, so that the bundle can be CommonJS. There, node:* modules load only when
// they are used.
main(Deno.args).then(Deno.exit);
