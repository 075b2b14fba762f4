import { kubeBinary } from "../lab/mod.ts";
import { spawnLogged } from "../lab/shell.ts";

/**
 * Starts the scheduler, and a controller manager with only the controllers in `names`. Both end
 * with the test file's namespaces.
 */
export function startControllers(api, kubeconfig, names) {
  const common = [`--kubeconfig=${kubeconfig}`, "--leader-elect=false", "--secure-port=0"];
  const start = (program, ...flags) =>
    spawnLogged([kubeBinary(program), ...common, ...flags], `${api.directory}/${program}.log`);
  start("kube-scheduler");
  start("kube-controller-manager", `--root-ca-file=${api.caFile}`, `--controllers=${names}`);
}
