import assert from "node:assert/strict";
import { Health } from "../../mod/http/health.ts";
import { HealthCheckPorts } from "../../mod/http/health_check_ports.ts";
import { startListeners } from "../../mod/http/listeners.ts";
import { KubeProxyMetrics } from "../../mod/metrics/kube_proxy.ts";
import { Registry } from "../../mod/metrics/registry.ts";
import { must, requireIsolation, sleep, until } from "../lab/mod.ts";
import { captureLog } from "../log/captured_log.ts";

requireIsolation();

const SETTINGS = {
  healthzAddress: { hostname: "0.0.0.0", port: 10256 },
  metricsAddress: { hostname: "127.0.0.1", port: 10249 },
  bindAddressHardFail: false,
  configz: { mode: "nftables" },
};

/** The status is 0 if nothing answers. */
async function get(url) {
  using client = Deno.createHttpClient({});
  const response = await fetch(`http://${url}`, { client }).catch(() => undefined);
  return {
    status: response?.status ?? 0,
    headers: response?.headers,
    body: await response?.text(),
  };
}

const status = async (url) => (await get(url)).status;

function serve(settings, health = new Health(30_000)) {
  const registry = new Registry();
  const metrics = { kubeProxy: new KubeProxyMetrics(registry), scrape: () => registry.scrape() };
  const { close } = startListeners({ ...SETTINGS, ...settings }, health, metrics);
  return { health, [Symbol.asyncDispose]: close };
}

const checks = () =>
  Promise.all(["healthz", "livez"].map((path) => status(`127.0.0.1:10256/${path}`)));

Deno.test("a node that waits for its first commit is alive but not healthy", async () => {
  await using served = serve({}, new Health(1));
  served.health.queued();
  await sleep(20);
  assert.deepEqual(await checks(), [503, 200]);
  served.health.updated();
  assert.deepEqual(await checks(), [200, 200]);
});

Deno.test("both checks fail once the oldest change has waited two sync periods", async () => {
  await using served = serve();
  const { health } = served;
  health.updated();
  health.queued();
  assert.deepEqual(await checks(), [200, 200]);
  await sleep(50);
  health.syncPeriodMs = 25;
  health.queued();
  assert.equal(health.isHealthy, false);
  assert.deepEqual(await checks(), [503, 503]);
  health.updated();
  await sleep(60);
  assert.deepEqual(await checks(), [200, 200]);
});

Deno.test("a node that is leaving fails only /healthz, in kube-proxy's JSON", async () => {
  await using served = serve();
  served.health.updated();
  served.health.setNodeEligible(false);
  assert.deepEqual(await checks(), [503, 200]);
  const timeless = async (path) =>
    (await get(`127.0.0.1:10256/${path}`)).body.replace(/\d{4}-[\d\-T:.]+Z/g, "T");
  const families = '"status":{"IPv4":{"lastUpdated":"T","healthy":true},' +
    '"IPv6":{"lastUpdated":"T","healthy":true}}}';
  const times = '{"lastUpdated":"T","currentTime":"T"';
  assert.equal(
    await timeless("healthz"),
    `${times},"nodeEligible":false,"healthy":false,${families}`,
  );
  assert.equal(await timeless("livez"), `${times},"healthy":true,${families}`);
});

Deno.test("the metrics port has kube-proxy's paths, and only on its address", async () => {
  await using _ = serve();
  await checks();
  const body = async (path) => (await get(`127.0.0.1:10249${path}`)).body;
  assert.equal(await body("/proxyMode"), "nftables");
  assert.equal(await body("/healthz?verbose"), "ok");
  assert.equal(await body("/configz"), '{"kubeproxy.config.k8s.io":{"mode":"nftables"}}');
  assert.match(await body("/metrics"), /^kubeproxy_proxy_healthz_total\{code="503"\} 1$/m);
  assert.equal(await status("127.0.0.1:10256/metrics"), 404);
  assert.equal(await status("127.0.0.2:10249/metrics"), 0);
});

for (const setting of ["bindv6only=0", "bindv6only=1", "conf.all.disable_ipv6=1"]) {
  Deno.test(`a wildcard address serves each family there is, with ${setting}`, async () => {
    await must(["sysctl", "-w", `net.ipv6.${setting}`]);
    try {
      await using _ = serve();
      assert.equal(await status("127.0.0.2:10256/livez"), 200);
      assert.equal(await status("[::1]:10256/livez"), setting.includes("disable") ? 0 : 200);
    } finally {
      await must(["sysctl", "-w", `net.ipv6.${setting.replace("=1", "=0")}`]);
    }
  });
}

Deno.test("a busy port is logged and retried, or with bindAddressHardFail is an error", async () => {
  const log = captureLog();
  const occupier = Deno.listen({ hostname: "127.0.0.1", port: 10249 });
  assert.throws(() => serve({ bindAddressHardFail: true }), /metrics on 127.0.0.1:10249: .*in use/);
  await until(() => status("127.0.0.1:10256/livez"), 0);

  await using _ = serve();
  await until(() => log.join(), /Cannot serve metrics on 127.0.0.1:10249/);
  assert.equal(await status("127.0.0.1:10256/livez"), 200);
  occupier.close();
  await until(() => status("127.0.0.1:10249/healthz"), 200);
});

Deno.test("closing frees the ports although a client has sent half a request", async () => {
  const first = serve();
  using client = await Deno.connect({ hostname: "127.0.0.1", port: 10256 });
  await client.write(new TextEncoder().encode("GET /livez HTTP/1.1\r\nHo"));
  await sleep(50);
  await first[Symbol.asyncDispose]();
  await using _ = serve({ bindAddressHardFail: true });
  assert.equal(await status("127.0.0.1:10256/livez"), 200);
});

Deno.test("a health check port answers as kube-proxy's does", async () => {
  const health = new Health(30_000);
  const ports = new HealthCheckPorts(health);
  ports.setAddresses(["127.0.0.2", "::1"]);
  ports.set("shop/web", "ip", { port: 32000, localEndpoints: 2 });
  ports.set("shop/web", "ip6", { port: 32000, localEndpoints: 0 });
  assert.equal(await status("127.0.0.2:32000"), 503, "before the first commit");

  health.updated();
  health.setNodeEligible(false);
  const answer = await get("127.0.0.2:32000/any");
  assert.equal(answer.status, 200);
  assert.equal(answer.headers.get("X-Load-Balancing-Endpoint-Weight"), "2");
  assert.equal(answer.headers.get("Content-Type"), "application/json");
  assert.deepEqual(JSON.parse(answer.body), {
    service: { namespace: "shop", name: "web" },
    localEndpoints: 2,
    serviceProxyHealthy: true,
  });
  assert.equal(await status("[::1]:32000"), 503);
  ports.set("shop/web", "ip6", { port: 32000, localEndpoints: 1 });
  assert.equal(await status("[::1]:32000"), 200);
  await ports.close();
});

Deno.test("health check ports follow the node's addresses, and pass between Services", async () => {
  const ports = new HealthCheckPorts(new Health(30_000));
  const owner = async (url) => JSON.parse((await get(url)).body).service.name;
  ports.set("shop/old", "ip", { port: 32000, localEndpoints: 1 });
  ports.setAddresses(["127.0.0.2"]);
  assert.equal(await owner("127.0.0.2:32000"), "old");
  ports.setAddresses(["127.0.0.3"]);
  await until(() => status("127.0.0.2:32000"), 0);

  ports.set("shop/new", "ip", { port: 32000, localEndpoints: 1 });
  ports.set("shop/old", "ip", { port: 32001, localEndpoints: 1 });
  await until(() => owner("127.0.0.3:32000"), "new");
  assert.equal(await owner("127.0.0.3:32001"), "old");
  ports.set("shop/old", "ip", undefined);
  await until(() => status("127.0.0.3:32001"), 0);
  await ports.close();
});
