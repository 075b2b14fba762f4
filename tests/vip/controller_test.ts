/** The real controller, with the shipped roles, against a real API server. */
import assert from "node:assert/strict";
import { loadAll } from "js-yaml";
import {
  edgeproxyCommand,
  kubeBinary,
  must,
  ROOT,
  run,
  sharedApiServer,
  sleep,
  slice,
  startLab,
  until,
} from "../lab/mod.ts";
import { signal, spawnLogged, writeAtomically } from "../lab/shell.ts";
import { ANNOUNCE, serves } from "./lan.ts";

const SERVICES = "/api/v1/namespaces/default/services";
const CONFIG_MAP = "/api/v1/namespaces/kube-system/configmaps/edgeproxy-addresses";
const POOLS = "10.250.0.200-10.250.0.203,fd00:250::200/120";
const v4 = (n) => `10.250.0.${n}`;

const api = await sharedApiServer();
const shipped = (name) =>
  loadAll(Deno.readTextFileSync(`${ROOT}/container/components/controller/${name}.yaml`));
await api.apply(shipped("rbac"), shipped("allocations"));
const { status: { token } } = await api.call(
  "POST",
  "/api/v1/namespaces/kube-system/serviceaccounts/edgeproxy-controller/token",
  { spec: {} },
);
const kubeconfig = api.writeKubeconfig("controller", { user: { token } });

function startController(flags = [`--address-pools=${POOLS}`], config = kubeconfig) {
  const file = `${api.directory}/controller-${crypto.randomUUID()}.log`;
  const argv = [...edgeproxyCommand(), "controller", `--kubeconfig=${config}`, ...flags];
  const child = spawnLogged(argv, file);
  const log = () => Deno.readTextFileSync(file);
  return {
    log,
    signal: (name) => signal(child, name),
    ready: () => until(log, /Allocating VIPs/, { withinMs: 60_000 }),
    async [Symbol.asyncDispose]() {
      signal(child, "SIGCONT");
      signal(child, "SIGTERM");
      assert.equal((await child.status).code, 0, log());
    },
  };
}

const create = (name, spec, annotations) =>
  api.call("POST", SERVICES, {
    metadata: { name, annotations },
    spec: {
      type: "LoadBalancer",
      loadBalancerClass: "edgeproxy/lan",
      allocateLoadBalancerNodePorts: false,
      ports: [{ port: 80 }],
      ...spec,
    },
  });
const ipsOf = ({ status }) => status.loadBalancer.ingress?.map(({ ip }) => ip) ?? [];
const addressesOf = async (name) => ipsOf(await api.call("GET", `${SERVICES}/${name}`));
const gets = (name, ...addresses) => until(() => addressesOf(name), addresses, { what: name });
const balancers = async () =>
  (await api.call("GET", SERVICES)).items.filter(({ spec }) => spec.type === "LoadBalancer");

async function isDenied(name, pattern, addresses = []) {
  const events = async () =>
    (await api.events(name))
      .map(({ reason, note }) => `${reason}: ${note}`).join("\n");
  await until(events, pattern);
  assert.deepEqual(await addressesOf(name), addresses);
}

function test(name, body) {
  Deno.test(name, { sanitizeOps: false, sanitizeResources: false }, async () => {
    for (const { metadata } of await balancers()) {
      await api.call("DELETE", `${SERVICES}/${metadata.name}`);
    }
    await body();
  });
}

test("from kubectl apply to an answer from the LAN", async () => {
  await using _ = startController();
  await using lab = await startLab([], { api, ...ANNOUNCE });
  const admin = api.writeKubeconfig("admin", { user: { token: api.tokens.admin } });
  const kubectl = (args, stdin) =>
    must(
      [kubeBinary("kubectl"), `--kubeconfig=${admin}`, `--cache-dir=${api.directory}`, ...args],
      {
        stdin,
      },
    );
  await kubectl(
    ["apply", "-f", "-"],
    `apiVersion: v1
kind: Service
metadata: { name: till }
spec:
  type: LoadBalancer
  loadBalancerClass: edgeproxy/lan
  ipFamilyPolicy: RequireDualStack
  ports: [{ name: tcp, port: 80, targetPort: 8080 }]`,
  );
  await lab.apply(slice("till", ["b1"]), slice("till", ["b1"], { family: 6 }));
  await serves(lab, "b1");
  assert.match(await kubectl(["get", "service", "till"]), /10\.250\.0\.200,fd00:250::200/);
  await kubectl(["delete", "service", "till"]);
  await until(() => lab.sh("node-a", "ip -o addr show dev eth0"), (text) => !/200/.test(text));
  await until(async () => (await api.call("GET", CONFIG_MAP)).data, (data) => !data);
});

test("a Service gets what it asks for, however it asks, and others get nothing", async () => {
  await using _ = startController(["--address-pools=10.250.0.192/27"]);
  await create("theirs", { loadBalancerClass: "example.com/other" });
  await create("classless", { loadBalancerClass: undefined });
  await create("field", { loadBalancerIP: v4(210) });
  await gets("field", v4(210));
  const annotations = [
    "metallb.io/loadBalancerIPs",
    "metallb.universe.tf/loadBalancerIPs",
    "kube-vip.io/loadbalancerIPs",
    "lbipam.cilium.io/ips",
    "io.cilium/lb-ipam-ips",
  ];
  for (const [i, name] of annotations.entries()) {
    await create(`moved-${i}`, {}, { [name]: v4(211 + i) });
    await gets(`moved-${i}`, v4(211 + i));
  }
  await create("shops", {}, { "edgeproxy/addresses": `${v4(220)}, ${v4(221)}\n${v4(222)}` });
  await gets("shops", v4(220), v4(221), v4(222));
  for (const name of ["theirs", "classless"]) assert.deepEqual(await addressesOf(name), []);
});

test("a request outside the pools, a clash and an empty pool each leave it pending, with the cause", async () => {
  await using _ = startController();
  await create("outside", { loadBalancerIP: "192.0.2.1" });
  await isDenied("outside", /AddressOutsidePools: spec.loadBalancerIP asks for 192.0.2.1/);
  await create("typo", {}, { "edgeproxy/addresses": "10.250.0.2o1" });
  await isDenied("typo", /InvalidValue: edgeproxy\/addresses asks for "10.250.0.2o1"/);
  for (const n of [200, 201, 202, 203]) {
    await create(`full-${n}`);
    await gets(`full-${n}`, v4(n));
  }
  await create("clash", { loadBalancerIP: v4(201) });
  await isDenied("clash", /AddressInUse: .*which default\/full-201 has/);
  await create("late");
  await isDenied("late", /PoolExhausted: The pools have no free IPv4 address/);

  await api.call("PATCH", `${SERVICES}/full-200`, { spec: { loadBalancerIP: "192.0.2.2" } });
  await isDenied("full-200", /AddressOutsidePools/, [v4(200)]);
  await api.call("DELETE", `${SERVICES}/full-201`);
  await gets("clash", v4(201));
  const plain = { type: "ClusterIP", loadBalancerClass: null, allocateLoadBalancerNodePorts: null };
  await api.call("PATCH", `${SERVICES}/full-203`, { spec: plain });
  await gets("late", v4(203));
});

test("no restart, new pool, emptied ConfigMap or lost API server changes a VIP", async () => {
  const config = `${api.directory}/config.yaml`;
  const setPools = (pools) =>
    writeAtomically(
      config,
      `{ apiVersion: kubeproxy.config.k8s.io/v1alpha1, kind: KubeProxyConfiguration,
        edgeproxy: { addressPools: [${pools}] } }`,
    );
  {
    await using _ = startController();
    await create("first", { loadBalancerIP: v4(202) });
    await create("second");
    await gets("second", v4(200));
  }
  await api.call("PATCH", CONFIG_MAP, { data: null });
  setPools(POOLS);
  await using controller = startController([`--config=${config}`]);
  await create("third");
  await gets("third", v4(201));

  setPools("10.250.0.300/24");
  await until(controller.log, /refused, and the old one stays.*addressPools/);
  setPools("10.250.0.100/30");
  await until(controller.log, /Allocating VIPs.*10\.250\.0\.100\/30/);
  await api.restart();
  await create("fourth");
  await gets("fourth", v4(100));
  assert.deepEqual((await balancers()).flatMap(ipsOf), [202, 100, 200, 201].map(v4));
});

test("overlapping controllers that pause at random never give an address twice", async () => {
  // The two have different pools, as in a rolling update, so that they do not simply agree.
  const pools = [
    "10.250.0.100-10.250.0.199",
    "10.250.0.120-10.250.0.199,10.250.0.100-10.250.0.119",
  ];
  await using one = startController([`--address-pools=${pools[0]}`]);
  await using other = startController([`--address-pools=${pools[1]}`]);
  await Promise.all([one.ready(), other.ready()]);
  const given = new Map();
  const check = async () => {
    const all = await balancers();
    const addresses = all.flatMap(ipsOf);
    assert.equal(new Set(addresses).size, addresses.length);
    for (const each of all.filter((service) => ipsOf(service).length)) {
      assert.deepEqual(ipsOf(each), given.get(each.metadata.uid) ?? ipsOf(each));
      given.set(each.metadata.uid, ipsOf(each));
    }
    return addresses.length;
  };
  for (let n = 0; n < 90; n++) {
    await create(`race-${n}`);
    if (n % 3 === 2) await api.call("DELETE", `${SERVICES}/race-${n - 1}`);
    await sleep(Math.random() * 20);
    [one, other][n % 2].signal(Math.random() < 0.35 ? "SIGSTOP" : "SIGCONT");
    await check();
  }
  for (const each of [one, other]) each.signal("SIGCONT");
  await until(check, 60);
  await until(async () => Object.keys((await api.call("GET", CONFIG_MAP)).data).length, 60);
  for (const each of [one, other]) await until(() => each.log(), /Assigned VIPs to a Service/);
});

test("it refuses to start with no pool, and names the fix for missing roles", async () => {
  const { code, output } = await run([...edgeproxyCommand(), "controller"]);
  assert.equal(code, 2);
  assert.match(output, /no addresses to give.*--address-pools/);
  const nobody = api.writeKubeconfig("nobody", { user: { token: api.tokens.nobody } });
  await using controller = startController(undefined, nobody);
  await until(controller.log, /Cannot list services.*403.*component controller/);
});
