import { main } from "./mod/cli/program.ts";

// With no top-level await the bundle can be CommonJS, in which node:* modules load only when used.
main(Deno.args).then(Deno.exit);
