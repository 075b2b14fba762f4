/** Keeps a copy of root's CNI cache that an agent of another user can read. */
import type { Settings } from "../../config/settings.ts";
import { configError, log } from "../../log/mod.ts";
import { SystemdNotifier } from "../../serve/systemd.ts";
import { writeCopy } from "../../sources/sandboxes/copy.ts";
import { followSandboxes } from "../../sources/sandboxes/follow.ts";

export async function handOverPods({ podAddresses }: Settings): Promise<void> {
  const notifier = new SystemdNotifier();
  if (!podAddresses) {
    log.info("There is nothing to hand over, as --pod-addresses is not set");
    return await notifier.ready();
  }
  const { directory, copy } = podAddresses;
  if (!copy) throw configError("There is nowhere to write the copy", "Give --pod-addresses-copy");

  const stopping = new AbortController();
  for (const name of ["SIGTERM", "SIGINT"] as const) {
    Deno.addSignalListener(name, () => stopping.abort());
  }
  const following = followSandboxes(
    { directory },
    (now) => writeCopy(copy, directory, now),
    stopping.signal,
  );
  notifier.ready();
  await following;
}
