/** Runs Helm on the release's chart. */
import { loadAll } from "js-yaml";
import { run } from "../lab/mod.ts";
import { artifacts } from "./artifacts.ts";

export const CHART = `${artifacts().release}/container/chart`;
const HOME = Deno.makeTempDirSync();

/** Resolves to `{ code, stdout, output }`. `values` are passed as a values file. */
export function tryHelm(args, values) {
  const given = values ? ["--values=-"] : [];
  return run(["helm", ...args, ...given], {
    env: { HOME },
    stdin: values && JSON.stringify(values),
  });
}

export async function helm(args, values) {
  const { code, stdout, output } = await tryHelm(args, values);
  if (code !== 0) throw new Error(`helm ${args.join(" ")}: ${output}`);
  return stdout;
}

export async function templated(values, namespace = "kube-system") {
  const text = await helm(["template", "edgeproxy", CHART, `--namespace=${namespace}`], values);
  return loadAll(text).filter(Boolean);
}
