/** Rolls out with the real DaemonSet controller. The test simulates the nodes' kubelets. */
import assert from "node:assert/strict";
import { sleep, startApiServer, until } from "../lab/mod.ts";
import { IMAGE } from "./artifacts.ts";
import { startControllers } from "./controllers.ts";
import { administrator, overlay } from "./kustomize.ts";
import { PATIENTLY, stepsWith } from "./machine.ts";

const PODS = "/api/v1/namespaces/kube-system/pods";
const BROKEN = "localhost/edgeproxy:broken";

const api = await startApiServer({ flags: ["--allow-privileged"] });
const { kubeconfig, kubectl } = administrator(api);
startControllers(api, kubeconfig, ["daemonset"]);

const test = stepsWith(() => kubectl("get", "ds,pods", "-o", "wide"));
const offline = new Set();
const imageOf = (pod) => pod.spec.containers[0].image;

function setReady({ metadata }, isReady) {
  // The transition is dated long ago, so that minReadySeconds has passed.
  const ready = {
    type: "Ready",
    status: isReady ? "True" : "False",
    lastTransitionTime: "2020-01-01T00:00:00Z",
  };
  const status = { phase: "Running", conditions: [ready] };
  return api.call("PATCH", `${PODS}/${metadata.name}/status`, { status });
}

/**
 * Simulates one pass of each kubelet and of the node controller. Returns the nodes that run
 * `image`.
 */
async function nodesWith(image) {
  const pods = (await api.call("GET", PODS)).items.filter(({ spec }) => spec.nodeName);
  for (const pod of pods) {
    if (offline.has(pod.spec.nodeName)) await setReady(pod, false);
    else if (!pod.metadata.deletionTimestamp) await setReady(pod, imageOf(pod) !== BROKEN);
    else await api.call("DELETE", `${PODS}/${pod.metadata.name}?gracePeriodSeconds=0`);
  }
  return pods.filter((pod) => imageOf(pod) === image).map(({ spec }) => spec.nodeName).sort();
}

const names = [];

async function growTo(count) {
  while (names.length < count) {
    names.push(`node-${names.length}`);
    await api.apply({
      apiVersion: "v1",
      kind: "Node",
      metadata: { name: names.at(-1), labels: { "kubernetes.io/os": "linux" } },
      status: { allocatable: { cpu: "1", memory: "1Gi", pods: "10" } },
    });
  }
  await release(IMAGE);
  await runsOn(IMAGE, names);
}

const release = (image) => kubectl("set", "image", "ds/edgeproxy", `*=${image}`);
const runsOn = (image, nodes) => until(() => nodesWith(image), nodes, PATIENTLY);

await kubectl("apply", "-k", await overlay());

for (const [size, away] of [[3, 1], [9, 3]]) {
  test(`with ${away} of ${size} nodes offline a release reaches the rest, and those when they return`, async () => {
    const next = `localhost/edgeproxy:for-${size}`;
    await growTo(size);
    for (const name of names.slice(0, away)) offline.add(name);
    await nodesWith(IMAGE);
    await release(next);
    await runsOn(next, names.slice(away));
    offline.clear();
    await runsOn(next, names);
  });
}

test("a release that does not become ready stops at 4 of 9 nodes, and is undone", async () => {
  await growTo(9);
  await release(BROKEN);
  await until(async () => (await nodesWith(BROKEN)).length, 4, PATIENTLY);
  for (let turn = 0; turn < 10; turn++) {
    await sleep(200);
    assert.equal((await nodesWith(BROKEN)).length, 4);
  }
  await kubectl("rollout", "undo", "ds/edgeproxy");
  await runsOn(IMAGE, names);
});
