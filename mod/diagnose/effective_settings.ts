/**
 * Lets a command start from the running agent's settings instead of the defaults, so that they need
 * not be given again.
 */
import { attempt } from "../async/mod.ts";
import { readFields } from "../config/fields.ts";
import { Given } from "../config/given.ts";
import { loadSettings, overlay } from "../config/load.ts";
import type { Settings } from "../config/settings.ts";
import { TABLE } from "../config/table/table.ts";
import { SCHEMA } from "../features.ts";
import { AgentOutOfReach } from "../http/control_client.ts";
import { describeError, OperatorError } from "../log/mod.ts";
import { fromAgent } from "./inquire.ts";
import type { SelfReport } from "./self.ts";

export interface EffectiveSettings {
  readonly settings: Settings;
  /** Whether `settings` are the agent's, with the command's flags applied on top. */
  readonly isAdopted: boolean;
  readonly agent?: SelfReport;
  /** Why `agent` is absent. */
  readonly agentFailure?: {
    readonly kind: "absent" | "forbidden" | "silent";
    readonly error: OperatorError;
  };
}

/**
 * Falls back to the command's `own` settings if the agent cannot be asked, or if `--config` names a
 * different file from the agent's.
 */
export async function findEffectiveSettings(
  own: Settings,
  flags: Given,
): Promise<EffectiveSettings> {
  let agent: SelfReport;
  let fields: Given;
  try {
    agent = await fromAgent(own, { command: "self" });
    fields = fieldsOf(agent);
  } catch (error) {
    return { settings: own, isAdopted: false, agentFailure: agentFailureOf(error) };
  }
  const { configFile, savedState } = agent.settings;
  const file = configFile && fromFolder(agent, configFile);
  if (own.configFile && realPath(own.configFile) !== (file && realPath(file))) {
    return { settings: own, isAdopted: false, agent };
  }

  const given = overlay(fields, flags);
  given.delete(TABLE.config);
  const environment: Record<string, string> = {
    NODE_NAME: agent.settings.rules.nodeName,
    STATE_DIRECTORY: fromFolder(agent, savedState.directory),
    RUNTIME_DIRECTORY: own.runtimeDirectory,
  };
  const { settings } = loadSettings(SCHEMA, given, (name) => environment[name]);
  return { settings: { ...settings, configFile: file }, isAdopted: true, agent };
}

/**
 * Gives the agent's source to a command that reads the Services itself and was told no source. A
 * kubeconfig that belongs to another user than root or the caller is not used, since that user
 * could make root run a credential plugin of their choice.
 */
export async function withAgentsSource(own: Settings, flags: Given): Promise<Settings> {
  const { config, manifests, kubeconfig, master, apiServers, stateDir } = TABLE;
  if (
    [config, manifests, kubeconfig, master, apiServers, stateDir].some((each) => flags.has(each))
  ) {
    return own;
  }
  const { settings } = await findEffectiveSettings(own, flags);
  const path = settings.cluster.kubeconfig;
  const owner = path ? attempt(() => Deno.lstatSync(path).uid) : undefined;
  if (owner === undefined || owner === 0 || owner === Deno.uid()) return settings;
  return { ...settings, cluster: own.cluster };
}

function fieldsOf(agent: SelfReport): Given {
  const { configz, cluster } = agent.settings;
  // `readFields` expects every scalar as text, as it is when read from a file.
  const asText = (_: string, value: unknown): unknown =>
    typeof value === "number" || typeof value === "boolean" ? String(value) : value;
  const file = "the running agent's settings";
  const fields = readFields(SCHEMA, file, JSON.parse(JSON.stringify(configz, asText)), []);
  if (cluster.master) fields.set(TABLE.master, { file, name: "master", value: cluster.master });
  for (const setting of SCHEMA.effective.filter(({ isPath }) => isPath)) {
    const [field, path] = [fields.get(setting), fields.value(setting) as string];
    if (field && path) fields.set(setting, { ...field, value: fromFolder(agent, path) });
  }
  return fields;
}

function agentFailureOf(error: unknown): EffectiveSettings["agentFailure"] {
  if (error instanceof AgentOutOfReach) {
    return { kind: error.isForbidden ? "forbidden" : "absent", error };
  }
  if (error instanceof OperatorError) return { kind: "silent", error };
  return { kind: "silent", error: new OperatorError(describeError(error), { fix: "Try again" }) };
}

function fromFolder({ folder }: SelfReport, path: string): string {
  return path.startsWith("/") ? path : `${folder.replace(/\/$/, "")}/${path}`;
}

function realPath(path: string): string {
  return attempt(() => Deno.realPathSync(path)) ?? path;
}
