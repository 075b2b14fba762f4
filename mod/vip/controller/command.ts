import { BUILD } from "../../config/build_info.ts";
import type { LoadedSettings } from "../../config/load.ts";
import type { Settings } from "../../config/settings.ts";
import { watchConfig } from "../../config/watch.ts";
import { refuseNewPipes } from "../../files/text_file.ts";
import { readAccess } from "../../kube/credentials/access.ts";
import type { Access } from "../../kube/credentials/types.ts";
import { configError, configureLog, log } from "../../log/mod.ts";

/** `edgeproxy controller`. The controller keeps no state, so new settings simply restart it. */
export async function controller(loaded: LoadedSettings): Promise<void> {
  let next = checked(loaded.settings);
  const stopping = new AbortController();
  let running = new AbortController();
  const config = watchConfig(loaded, ({ settings }) => {
    next = checked(settings);
    configureLog(settings.log);
    running.abort();
  }, stopping.signal);
  refuseNewPipes();
  Deno.addSignalListener("SIGTERM", () => stopping.abort());
  Deno.addSignalListener("SIGINT", () => stopping.abort());
  Deno.addSignalListener("SIGHUP", () => config.reloadNow());
  stopping.signal.addEventListener("abort", () => running.abort());
  log.info("Starting edgeproxy's controller", { version: BUILD.version });

  const { logThrough, runController } = await import("./controller.ts");
  logThrough(log);
  while (!stopping.signal.aborted) {
    running = new AbortController();
    const { access, settings } = next;
    await runController(access, settings.controller, settings.rules.nodeName, running.signal);
  }
}

function checked(settings: Settings): { settings: Settings; access: Access } {
  if (settings.manifests) {
    throw configError(
      "The controller writes to a cluster, and cannot run on manifests",
      "Run no controller, and give each Service a spec.loadBalancerIP",
    );
  }
  if (!settings.controller.pools.length) {
    throw configError(
      "The controller has no addresses to give",
      "List some in edgeproxy.addressPools or --address-pools, such as 192.168.1.200-192.168.1.220",
    );
  }
  return { settings, access: readAccess(settings.cluster) };
}
