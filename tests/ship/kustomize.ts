/** Runs kustomize and kubectl on the release's manifests. */
import { loadAll } from "js-yaml";
import { kubeBinary, must } from "../lab/mod.ts";
import { artifacts } from "./artifacts.ts";

/** Returns a folder with a kustomization of the release's base, as an operator would write it. */
export async function overlay({ components = [], data } = {}) {
  const folder = Deno.makeTempDirSync();
  await must(["cp", "-r", `${artifacts().release}/container`, folder]);
  const metadata = { name: "edgeproxy", namespace: "kube-system" };
  const patch = JSON.stringify({ apiVersion: "v1", kind: "ConfigMap", metadata, data });
  const kustomization = {
    resources: ["container/base"],
    components: components.map((name) => `container/components/${name}`),
    patches: data ? [{ patch }] : [],
  };
  Deno.writeTextFileSync(`${folder}/kustomization.yaml`, JSON.stringify(kustomization));
  return folder;
}

export async function rendered(folder) {
  return loadAll(await must([kubeBinary("kubectl"), "kustomize", folder]));
}

export function administrator(api) {
  const kubeconfig = api.writeKubeconfig("admin", { user: { token: api.tokens.admin } });
  const common = [`--kubeconfig=${kubeconfig}`, `--cache-dir=${api.directory}/cache`];
  const kubectl = (...args) =>
    must([kubeBinary("kubectl"), ...common, "-n", "kube-system", ...args], { timeoutMs: 200_000 });
  return { kubeconfig, kubectl };
}
