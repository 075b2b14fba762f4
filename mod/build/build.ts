/** `deno task build`: writes the program alone. */
import { parseOptions } from "./options.ts";
import { buildProgram } from "./program.ts";
import { runScript } from "./tools.ts";

await runScript(async () => {
  const options = parseOptions(Deno.args);
  const form = await buildProgram(options);
  console.log(`Built ${options.folder}/edgeproxy: the ${form} form, for ${options.architecture}`);
});
