import { Given } from "../../config/given.ts";
import type { LoadedSettings } from "../../config/load.ts";
import type { Settings } from "../../config/settings.ts";
import { requireNetAdmin } from "../../kernel/capabilities.ts";
import { controlSocketPath } from "../../serve/control_socket.ts";
import { checkFirewall } from "../../setup/checks/firewall.ts";
import { removeKubeProxy } from "../../setup/cleanup/kube_proxy.ts";
import { answers, type OwnFiles, removeOwn } from "../../setup/cleanup/own.ts";
import { checkSuccessor } from "../../setup/cleanup/successor.ts";
import { failure, type Finding, isTrouble } from "../../setup/finding.ts";
import { surveyHost } from "../../setup/survey.ts";
import { BOOT_MARK_FILE, STATE_FILE_NAMES } from "../../state/files.ts";
import { findFooting } from "../agent_settings.ts";
import { knownFacts } from "../examine_source.ts";
import { reportSteps } from "../findings.ts";

const NOTHING = { check: "cleanup", status: "ok", message: "Nothing to remove" } as const;

export async function cleanup(
  { settings }: LoadedSettings,
  options: { readonly kubeProxy: boolean; readonly dryRun?: boolean; readonly force?: boolean },
  flags: Given = new Given(),
): Promise<number> {
  requireNetAdmin();
  const files = ownFiles(settings);
  if (options.kubeProxy && !options.force) {
    const refusal = checkSuccessor(await answers(files.socket));
    if (refusal) return reportSteps([refusal], settings.log);
  }
  const steps = options.kubeProxy
    ? await removeKubeProxy(options.dryRun)
    : await removeOwn(files, options.dryRun);
  const warnings = options.kubeProxy ? await firewallWarnings(settings, flags) : [];
  return reportSteps([...steps.length ? steps : [NOTHING], ...warnings], settings.log);
}

/** What kube-proxy's accept rules have hidden, and the next reboot would bring to light. */
async function firewallWarnings(own: Settings, flags: Given): Promise<Finding[]> {
  try {
    const footing = await findFooting(own, flags);
    return (await checkFirewall(surveyHost(footing.settings), knownFacts(footing))).filter(
      isTrouble,
    );
  } catch (error) {
    return [{ ...failure("firewall", error, "Run `edgeproxy doctor`"), status: "warning" }];
  }
}

function ownFiles({ savedState, runtimeDirectory }: Settings): OwnFiles {
  const socket = controlSocketPath(runtimeDirectory);
  const names = [...STATE_FILE_NAMES, BOOT_MARK_FILE, socket.split("/").at(-1)];
  return {
    socket,
    folders: [savedState.directory, runtimeDirectory],
    // A setup that was cut short leaves a draft of the node's name, ending in a UUID.
    isOwn: (name) => names.includes(name) || /^node-name(?:\.[0-9a-f-]{36})?$/.test(name),
  };
}
