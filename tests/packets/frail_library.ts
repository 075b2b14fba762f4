/** Preloaded: the process that gives libnftables a transaction dies if a set is called "deadly". */
import { listRiskySets } from "../../mod/kernel/nftables/dump.ts";
import { Libnftables } from "../../mod/kernel/nftables/libnftables.ts";

const { run } = Libnftables.prototype;
Libnftables.prototype.run = function (commands) {
  if (listRiskySets().some(({ name }) => name === "deadly")) {
    Deno.dlopen("libc.so.6", { strlen: { parameters: ["pointer"], result: "usize" } })
      .symbols.strlen(null);
  }
  return run.call(this, commands);
};
