/**
 * The `handover-pods` command: keeps a copy of root's CNI cache that the agent's user can read.
 *
 * To save memory between changes, the process replaces itself with a shell that waits on inotify.
 * A systemd path unit would miss changes, because it drops its watches while its service runs.
 */
import { sameJson } from "../../../rules/model/mod.ts";
import type { Settings } from "../../config/settings.ts";
import { Inotify } from "../../linux/inotify.ts";
import { ownCommand, sleepInShell } from "../../linux/programs.ts";
import { SystemdNotifier } from "../../linux/sd_notify.ts";
import { configError, describeError, flushLog, log, OperatorError } from "../../log/mod.ts";
import { bootId } from "../../state/clock.ts";
import { idsInCopy, writeCopy } from "./copy.ts";
import { followSandboxes } from "./follow.ts";

type OnReading = Parameters<typeof followSandboxes>[1];
type Follow = (onReading: OnReading, signal: AbortSignal) => Promise<void>;

/** Deno stays running for this long after a change, so that a burst of pods starts it only once. */
const QUIET_MS = 1000;
/** A sandbox has ended when its path here is removed. On most hosts these two are one folder. */
const NAMESPACE_FOLDERS = ["/run/netns", "/var/run/netns"];

/**
 * No signal is handled, because one that was caught just before the shell took over would be lost.
 */
export async function handOverPods(settings: Settings): Promise<void> {
  const notifier = new SystemdNotifier();
  if (!settings.podAddresses) {
    log.info("There is nothing to hand over, as --pod-addresses is empty");
    return await notifier.ready();
  }
  const { directory, copy } = settings.podAddresses;
  if (!copy) throw configError("There is nowhere to write the copy", "Give --pod-addresses-copy");
  const write = copyWriter(copy, directory);
  const follow: Follow = (onReading, signal) =>
    followSandboxes({ directory }, onReading, signal, idsInCopy(copy, bootId()));

  const following = followUntilQuiet(follow, write);
  notifier.ready();
  await following;

  try {
    using inotify = new Inotify();
    inotify.watchPath(directory);
    for (const folder of [directory, ...NAMESPACE_FOLDERS]) inotify.watchFiles(folder);
    // The watches come first, so each change is either in this reading or waits in the descriptor.
    await follow(write, AbortSignal.abort());
    await flushLog();
    // The configuration file is not read again, since a bad edit would then end the copying.
    sleepInShell(inotify.descriptor, [
      ...[...ownCommand(), "handover-pods"],
      ...[`--pod-addresses=${directory}`, `--pod-addresses-copy=${copy}`],
      ...[`--logging-format=${settings.log.format}`, `--v=${settings.log.verbosity}`],
    ]);
  } catch (error) {
    if (error instanceof OperatorError) throw error;
    log.warn("Staying in memory to follow the CNI cache", { error: describeError(error) });
    await follow(write, new AbortController().signal);
  }
}

/**
 * Writes only changes. The copy may be in a watched folder, where each write would wake the shell.
 */
function copyWriter(copy: string, directory: string): OnReading {
  let last: unknown;
  return (reading) => {
    const now = reading instanceof OperatorError ? describeError(reading) : reading;
    if (!sameJson(now, last)) writeCopy(copy, directory, reading, bootId());
    last = now;
  };
}

function followUntilQuiet(follow: Follow, onReading: OnReading): Promise<void> {
  const quiet = new AbortController();
  let timer: ReturnType<typeof setTimeout> | undefined;
  return follow((reading) => {
    onReading(reading);
    clearTimeout(timer);
    timer = setTimeout(() => quiet.abort(), QUIET_MS);
  }, quiet.signal);
}
