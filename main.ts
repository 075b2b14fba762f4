import { main } from "./mod/cli/program.ts";

Deno.exit(await main(Deno.args));
