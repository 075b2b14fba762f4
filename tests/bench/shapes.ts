/** Among 1,000 Services: connecting, one large Service, and another program's chains. */
import { range } from "../dataplane/packets/expect.ts";
import { address, clusterIp, sleep, startApiServer } from "../lab/mod.ts";
import { Socket } from "../lab/socket.ts";
import { grow, nth, podSlice, tcpService } from "./cluster.ts";
import { peakDuring } from "./memory.ts";
import { median, startProbe } from "./probe.ts";
import { proxies } from "./proxies.ts";

const [SERVICES, CONNECTIONS, SLICE_SIZE] = [1000, 10_000, 100];
const [LARGE_CHANGES, SETTLING_MS] = [6, 10_000];
const STICKY = { sessionAffinity: "ClientIP" };

/** Between namespaces, the whole handshake happens within the call. */
function connectMs(host, ip, port) {
  using socket = new Socket(host, 4, "tcp");
  socket.resetOnClose();
  const start = performance.now();
  socket.connect(ip, port);
  return performance.now() - start;
}

/**
 * Against the same path through node-b, with the least that any proxy needs: one DNAT rule. The two
 * are taken in turns, since the machine's speed drifts by more than proxies differ.
 */
async function connectRatio(lab) {
  const rule = `ip daddr ${clusterIp("probe")} tcp dport 80 dnat to ${address("b2")}:8080`;
  await lab.sh(
    "node-b",
    `nft 'table ip least { chain pre { type nat hook prerouting priority dstnat; ${rule}; }; }'`,
  );
  const [through, plain] = [[], []];
  for (const _ of range(CONNECTIONS)) {
    for (const [host, times] of [["a3", through], ["b1", plain]]) {
      times.push(connectMs(host, clusterIp("probe"), 80));
      // The servers are in this process, and must accept. Both paths then start with cold caches.
      await sleep(0);
    }
  }
  await lab.sh("node-b", "nft delete table ip least");
  return median(through) / median(plain);
}

/** One endpoint of it comes and goes. */
async function measureLarge(api, probe, endpoints, spec) {
  const slices = range(Math.ceil(endpoints / SLICE_SIZE))
    .map((part) =>
      podSlice(
        "large",
        part,
        part * SLICE_SIZE,
        Math.min(SLICE_SIZE, endpoints - part * SLICE_SIZE),
      )
    );
  const objects = [tcpService("large", spec), slices];
  const size = slices[0].endpoints.length;
  let delays;
  const { withKernelMib } = await peakDuring(probe.lab, async () => {
    await api.apply(objects);
    await sleep(SETTLING_MS);
    const edit = (i) => api.replace(podSlice("large", 0, 0, size - 1 + i % 2));
    delays = await probe.timeChanges(LARGE_CHANGES, edit);
  });
  await api.remove(objects);
  await probe.timeChanges(2);
  return [median(delays), withKernelMib];
}

/** A new Service, of each of these kinds in turn, while no other is of that kind. */
async function measureFirsts(api, probe, kinds) {
  const delays = [];
  for (const [spec, endpoints] of [...kinds, ...kinds, ...kinds]) {
    const objects = [tcpService("first", spec), podSlice("first", 0, 0, endpoints)];
    delays.push(...await probe.timeChanges(1, () => api.apply(objects)));
    await api.remove(objects);
    // Until its chains have been deleted.
    await sleep(1500);
  }
  return median(delays);
}

async function measureProxy(api, proxy, options) {
  const { changes, foreign, sticky, wide } = options;
  await using probe = await startProbe(api, options);
  await probe.lab.agent.start({ ...proxy, wait: false });
  await probe.serving();
  // An even number, so that the endpoint is on the client's node again.
  await probe.timeChanges(2);
  const row = { name: proxy.name, connect: await connectRatio(probe.lab) };
  await probe.lab.sh("node-a", "conntrack -F");
  row.changeMs = median(await probe.timeChanges(changes));
  row.newMs = await measureFirsts(api, probe, [[{}, 2], [{}, 2], [{}, 2]]);
  row.firstMs = await measureFirsts(api, probe, [[STICKY, 2], [{ type: "NodePort" }, 2], [{}, 9]]);

  [row.stickyMs] = await measureLarge(api, probe, sticky, STICKY);
  const ingress = range(wide).map((n) => nth(121, n + 1));
  [row.wideMs, row.widePeakMib] = await measureLarge(api, probe, 2 * wide, { ingress });

  const chains = range(foreign).map((n) => `chain c${n} { ip saddr ${nth(200, n)} accept; }\n`);
  await probe.lab.sh("node-a", "nft -f -", { stdin: `table ip firewall {\n${chains.join("")}}\n` });
  await sleep(2000);
  row.besideChainsMs = median(await probe.timeChanges(changes));
  return row;
}

export async function measureShapes(options) {
  await using api = await startApiServer();
  await grow(api, 0, SERVICES, options);
  await sleep(5000);
  const rows = [];
  for (const proxy of proxies(options.peers)) {
    console.log(`${proxy.name}, beside large Services and foreign chains`);
    rows.push(await measureProxy(api, proxy, options));
  }
  return { services: SERVICES, rows };
}
