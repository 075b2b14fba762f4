/** A long-running command in the real program, which logs or fails as its input says. */
import { COMMANDS } from "../../mod/cli/commands.ts";
import { main } from "../../mod/cli/program.ts";
import { droppedLogLines, log } from "../../mod/log/mod.ts";

let logged = 0;
const ORDERS = {
  log(count) {
    while (count--) log.info(`line ${++logged} ${"x".repeat(200)}`);
  },
  count() {},
  throw: () =>
    setTimeout(() => {
      throw new Error("planted\n\u202efault");
    }),
  reject: () => void Promise.reject(new Error("planted\n\u202efault")),
};

// The real one would make way for a shell.
COMMANDS.find(({ name }) => name === "handover-pods").start = ({ loaded }) =>
  new Promise((stop) => {
    Deno.addSignalListener("SIGTERM", () => stop());
    Deno.writeTextFileSync(loaded.settings.podAddresses.copy, "");
  });
main(["handover-pods", ...Deno.args]).then(Deno.exit);
for await (const text of Deno.stdin.readable.pipeThrough(new TextDecoderStream())) {
  const [order, count] = text.split(" ");
  ORDERS[order](Number(count));
  console.log(droppedLogLines());
}
