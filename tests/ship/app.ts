/** A pod under the real kubelet, containerd and CNI plugins. The test answers in its network. */
import { service, until } from "../lab/mod.ts";
import { PAUSE_IMAGE } from "./image.ts";
import { ctr } from "./kubelet.ts";
import { PATIENTLY } from "./machine.ts";

export const CNI_CACHE = "/var/lib/cni/results";

function sandboxOf(name) {
  for (const file of Deno.readDirSync(CNI_CACHE)) {
    const path = `${CNI_CACHE}/${file.name}`;
    const text = Deno.readTextFileSync(path);
    const { containerId: id, ifName, cniArgs, result } = JSON.parse(text);
    if (ifName !== "eth0" || Object.fromEntries(cniArgs).K8S_POD_NAME !== name) continue;
    const netns = result.interfaces.find(({ sandbox }) => sandbox).sandbox.split("/").at(-1);
    return { id, path, text, netns, address: result.ips[0].address.split("/")[0] };
  }
}

export async function startApp(lab, name) {
  await lab.apply(service(name, { selector: { app: name }, families: [4] }), {
    apiVersion: "v1",
    kind: "Pod",
    metadata: { name, namespace: "default", labels: { app: name } },
    spec: {
      nodeName: "node-a",
      automountServiceAccountToken: false,
      terminationGracePeriodSeconds: 0,
      containers: [{ name, image: PAUSE_IMAGE, imagePullPolicy: "Never" }],
    },
  });
  let sandbox, echo;
  const answerInNextSandbox = async () => {
    sandbox = await until(
      () => sandboxOf(name),
      (now) => now?.netns && now.id !== sandbox?.id,
      PATIENTLY,
    );
    echo = lab.listen(sandbox.netns, sandbox.address, 8080, name);
  };
  await answerInNextSandbox();
  return {
    isServed: () =>
      until(async () => (await lab.probe("a1", name)).address, sandbox.address, PATIENTLY),
    /** The kubelet makes a new sandbox. Resolves to the old one, whose entry the runtime has removed. */
    async restart() {
      const old = sandbox;
      echo.close();
      await ctr("tasks", "kill", "-s", "KILL", old.id);
      await answerInNextSandbox();
      if (sandbox.address === old.address) throw new Error("The pod kept its address");
      return old;
    },
  };
}
