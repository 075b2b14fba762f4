/**
 * The `run` command, which starts the agent and connects it to signals and configuration changes.
 */
import { Agent } from "../agent/agent.ts";
import { BUILD } from "../config/build_info.ts";
import type { LoadedSettings } from "../config/load.ts";
import { watchConfig } from "../config/watch.ts";
import { refuseNewPipes } from "../files/text_file.ts";
import { warmUpTls } from "../kube/transport/runtime_tls.ts";
import { raiseDescriptorLimit, shareOneHeap } from "../linux/libc.ts";
import { log } from "../log/mod.ts";

export async function run(loaded: LoadedSettings): Promise<void> {
  const { settings } = loaded;
  shareOneHeap();
  raiseDescriptorLimit();
  if (!settings.manifests) warmUpTls();
  log.info("Starting edgeproxy", { version: BUILD.version, node: settings.rules.nodeName });

  const stopping = new AbortController();
  const agent = new Agent(settings);
  const config = watchConfig(loaded, (next) => agent.reconfigure(next.settings), stopping.signal);
  refuseNewPipes(settings.manifests);
  Deno.addSignalListener("SIGTERM", () => stopping.abort());
  Deno.addSignalListener("SIGINT", () => stopping.abort());
  Deno.addSignalListener("SIGHUP", () => agent.reloading(config.reloadNow()));
  await agent.run(stopping.signal);
  log.info("Stopped; the rules stay in place");
}
