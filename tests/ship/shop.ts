/** A site for the power failure tests, with a pod of each app on each node and default settings. */
import assert from "node:assert/strict";
import { PEERS_FILE, STATE_FILE } from "../../mod/state/files.ts";
import { address, ports, service, sleep, slice, until } from "../lab/mod.ts";
import { pod, Runtime } from "../site/shop.ts";
import { anotherBoot } from "../state/reboot.ts";
import { artifacts } from "./artifacts.ts";
import { PATIENTLY } from "./machine.ts";

export const CNI_CACHE = "/var/lib/cni/results";
export const APPS = ["till", "stock"];
/** The apps use a port of their own, because the lab's hosts already answer on 8080. */
export const APP_PORT = 9090;

export const appService = (app, fields) =>
  service(app, { families: [4], ports: ports({ port: 80, targetPort: APP_PORT }), ...fields });

/** Makes the pods `till-N` and `stock-N` at the lab's hosts N1 and N2, where N is `letter`. */
export function labPods(lab, letter, startSandbox) {
  const hosts = [`${letter}1`, `${letter}2`];
  let echoes = [];
  return {
    slices: APPS.map((app, i) =>
      slice(app, [pod(`${app}-${letter}`, hosts[i])], { name: `${app}-${letter}`, port: APP_PORT })
    ),
    async start() {
      for (const [i, app] of APPS.entries()) {
        await startSandbox(`${app}-${letter}`, hosts[i]);
        echoes.push(lab.listen(hosts[i], address(hosts[i]), APP_PORT, `${app}-${letter}`));
      }
    },
    /** Stops the pods. At their next start they have each other's addresses. */
    async stop() {
      for (const echo of echoes) echo.close();
      echoes = [];
      for (const host of hosts) await until(() => lab.sh(host, `ss -Hltun sport ${APP_PORT}`), "");
      hosts.reverse();
    },
  };
}

/** Starts the release's agent on node-b, with a CNI cache of its own at the default path. */
export async function startPeer(lab) {
  const runtime = new Runtime();
  const pods = labPods(lab, "b", (name, host) => runtime.start(name, host));
  const mountCache = `mount -t tmpfs node-b /var/lib; mkdir -p ${CNI_CACHE}
    mount --bind "$0" ${CNI_CACHE}; exec "$@"`;
  const startAgent = () =>
    lab.peer.start({
      command: [`${artifacts().release}/edgeproxy`],
      wrapper: [...anotherBoot(lab), "sh", "-ec", mountCache, runtime.directory],
    });
  await lab.apply(pods.slices);
  await pods.start();
  await startAgent();
  return {
    /** Resolves once each agent has saved the other, and a state that passes `check`. */
    async bothHaveSaved(check, stateOfNodeA) {
      const peerOf = { [stateOfNodeA]: "node-b", [lab.peer.stateDirectory]: "node-a" };
      for (const [folder, peer] of Object.entries(peerOf)) {
        const read = (file) => () => Deno.readTextFileSync(`${folder}/${file}`);
        await until(read(PEERS_FILE), (text) => text.includes(peer), PATIENTLY);
        const isWhole = (text) => text.includes(`"${address(peer)}"`) && check(text);
        await until(read(STATE_FILE), isWhole, PATIENTLY);
      }
    },
    async losePower() {
      await lab.reboot("node-b");
      runtime.losePower();
      await pods.stop();
    },
    startPods: pods.start,
    startAgent,
  };
}

/** Resolves once each client reaches each app's pods on these nodes, and nothing else. */
export async function eachReachesItsOwn(lab, clients, letters) {
  for (const from of clients) {
    for (const app of APPS) {
      const wanted = letters.map((letter) => `${app}-${letter}`);
      await until(() => lab.reached(from, app, { timeoutMs: 300 }), wanted, PATIENTLY);
    }
  }
}

/**
 * Calls each app from each client throughout `action`. A call may fail, but must never reach the
 * other app.
 */
export async function withNoWrongAnswer(lab, clients, action) {
  const answers = new Set();
  let isOver = false;
  const callers = clients.flatMap((from) =>
    APPS.map(async (app) => {
      for (; !isOver; await sleep(10)) {
        const who = await lab.connect(from, app, { timeoutMs: 100 });
        if (/-[ab]$/.test(who)) answers.add(`${app} by ${who.slice(0, -2)}`);
      }
    })
  );
  try {
    await action();
  } finally {
    isOver = true;
    await Promise.all(callers);
  }
  assert.deepEqual(answers, new Set(APPS.map((app) => `${app} by ${app}`)));
}
