/** Pods are found again after a power failure. */
import assert from "node:assert/strict";
import { ask, command } from "../diagnose/helpers.ts";
import { address, inHost, service, sharedApiServer, sleep, startLab, until } from "../lab/mod.ts";
import { anotherBoot } from "../state/reboot.ts";
import {
  hasSaved,
  listenAs,
  ON_SITE,
  pod,
  reaches,
  Runtime,
  shops,
  uidOf,
  unplugged,
  uplinkOf,
} from "./shop.ts";

const api = await sharedApiServer();
const serviceOf = (name, ...endpoints) => service(name, { endpoints });
const concerns = async (lab) => (await ask(lab, { command: "status" })).concerns.join(" ");

/** Runs online, and comes back from a power failure with no uplink. `whileDown` starts the pods. */
async function afterPowerFailure(objects, runtime, flags, whileDown) {
  const lab = await startLab([shops("1", "1"), objects], { api, flags: [runtime.flag, ...flags] });
  const uplink = uplinkOf(api);
  await hasSaved(lab.agent, /default\/web-v6/);
  await lab.reboot();
  await uplink.cut([]);
  runtime.losePower();
  await whileDown?.(lab);
  const options = { flags: [runtime.flag, ...flags], wrapper: anotherBoot(lab) };
  await lab.agent.start({ ...options, env: { HTTP_PROXY: "http://127.0.0.1:9" } });
  const close = lab.close.bind(lab);
  return Object.assign(lab, { options, uplink, close: () => uplink.restore().then(close) });
}

/** Stands in for node-b's agent. `answer` gets the UIDs that were asked about. */
function fakePeer(answer) {
  const server = inHost("node-b", () =>
    Deno.serve({ port: 10256, onListen() {} }, (request) => {
      const reply = server.answer(new URL(request.url).searchParams.getAll("uid"));
      return reply instanceof Response
        ? reply
        : Response.json({ node: "node-b", rebooted: true, ...reply });
    }));
  return Object.assign(server, { answer });
}

Deno.test("pods that swap addresses are served where they are, in both families", async () => {
  const runtime = new Runtime();
  for (const [name, host] of [["web", "a1"], ["db", "a2"]]) runtime.start(name, host);
  const objects = [serviceOf("db", pod("db", "a2")), serviceOf("web", pod("web", "a1"))];
  await using lab = await afterPowerFailure(objects, runtime, [], () => runtime.start("web", "a2"));
  for (const family of [4, 6]) {
    assert.deepEqual(await lab.reached("a3", "web", { family }), ["a2"]);
    assert.deepEqual(await lab.reached("a3", "db", { family }), ["refused"]);
  }
  assert.match(
    (await command(lab, ["services", "web"])).text,
    /10.244.1.12:8080 .*moved from 10.244.1.11/,
  );
  assert.match((await command(lab, ["explain", "default/db"])).text, /now other pods'/);
  assert.equal(await lab.agent.metric('edgeproxy_endpoints_overridden{reason="moved"'), 2);

  runtime.start("db", "a1");
  await reaches(lab, "db", ["a1"]);
  assert.equal(await lab.connect("a1", "db"), "a1", "it reaches itself at its new address");
  await lab.unbroken("a3", "db", async () => {
    await lab.agent.start(lab.options);
    await lab.uplink.restore([lab.agent]);
  });
  assert.deepEqual(await lab.reached("a3", "web"), ["a2"], "the cluster's address is the older");
});

Deno.test("a pod that has not begun to listen takes nothing from one that has", async () => {
  const runtime = new Runtime();
  const web = serviceOf("web", pod("one", "a1"), pod("two", "a2"));
  await using lab = await afterPowerFailure(web, runtime, [], () => runtime.start("one", "a2"));
  lab.stopEchoes("a1");
  await lab.unbroken("a3", "web", async () => {
    runtime.start("two", "a1");
    await until(() => concerns(lab), /do not listen yet/);
    assert.deepEqual(await lab.reached("a3", "web", { protocol: "udp" }), ["a2"]);
    lab.startEchoes("a1");
    await reaches(lab, "web", ["a1", "a2"]);
  });
  runtime.stop("one");
  await reaches(lab, "web", ["a1"]);
});

Deno.test("an absent cache is no error, and is followed once it and its parents are made", async () => {
  const runtime = new Runtime();
  const directory = `${Deno.makeTempDirSync()}/cni/results`;
  await using lab = await startLab(serviceOf("web", pod("web", "a1")), {
    api,
    flags: [`--pod-addresses=${directory}`],
  });
  await until(() => concerns(lab), "");
  assert.doesNotMatch(lab.agent.log(), /CNI/);
  Deno.mkdirSync(runtime.directory = directory, { recursive: true });
  runtime.start("web", "a2");
  await reaches(lab, "web", ["a2"], { withinMs: 5000 });
});

Deno.test("a cache that lacks a pod, or is emptied by hand, costs no connection", async () => {
  const runtime = new Runtime();
  await using lab = await startLab(serviceOf("web", pod("web", "a1")), {
    api,
    flags: [runtime.flag],
  });
  const found = (count) =>
    until(async () => (await ask(lab, { command: "status" })).cache.sandboxes, count);
  await using uplink = uplinkOf(api);
  await lab.unbroken("a3", "web", async () => {
    const other = runtime.start("other", "a2");
    await found(1);
    const own = runtime.start("web", "a1");
    await found(2);
    for (const path of [own, other]) Deno.removeSync(path);
    await found(0);
    await uplink.cut([lab.agent]);
    await sleep(1500);
  });
});

Deno.test("a static pod, and one of a runtime that records no UID, is found by its name", async () => {
  const runtime = new Runtime();
  const objects = [serviceOf("db", pod("db", "a2")), serviceOf("web", pod("web", "a1"))];
  await using lab = await afterPowerFailure(objects, runtime, [], () => {
    runtime.start("web", "a2", { uid: null });
  });
  assert.deepEqual(await lab.reached("a3", "web"), ["a2"]);
  assert.deepEqual(await lab.reached("a3", "db"), ["refused"]);
  runtime.start("db", "a1", { uid: "5e".repeat(16) });
  await reaches(lab, "db", ["a1"]);
  const { body } = await lab.get("node-b", "node-a", 10256, `/pods?uid=${uidOf("web")}`);
  assert.equal(JSON.parse(body).pods[uidOf("web")].addresses[0], address("a2"));
});

Deno.test("pods that the cache does not show after a reboot are held back, with the reason", async () => {
  await using lab = await afterPowerFailure(serviceOf("web", pod("web", "a1")), new Runtime(), []);
  assert.deepEqual(await lab.reached("a3", "web"), ["refused"]);
  assert.match(
    (await command(lab, ["status"], 1)).text,
    /CNI cache 0 pods in .*held back since its reboot.*Check that --pod-addresses names/,
  );
});

Deno.test("an agent answers only for the UIDs that it is asked about", async () => {
  const runtime = new Runtime();
  for (const [name, host] of [["web", "a1"], ["db", "a2"]]) runtime.start(name, host);
  await using lab = await startLab([], { api, flags: [runtime.flag] });
  const get = (query) => lab.get("node-b", "node-a", 10256, `/pods${query}`);
  const pods = async (query) => JSON.parse((await get(query)).body).pods;
  assert.deepEqual(await pods(`?uid=${uidOf("web")}&uid=__proto__&uid=other`), {
    [uidOf("web")]: { addresses: [address("a1"), address("a1", 6)] },
  });
  for (const query of ["", "?uid=", "?uid=*"]) assert.deepEqual(await pods(query), {});
  assert.equal((await get(`?${"uid=x&".repeat(129)}`)).status, 400);

  const { revision } = JSON.parse((await get("")).body);
  const waiting = get(`?after=${revision}&uid=${uidOf("db")}`);
  assert.equal(await Promise.race([waiting, sleep(500)]), undefined);
  runtime.stop("db");
  assert.deepEqual(JSON.parse((await waiting).body).pods, {});
});

Deno.test("a peer is trusted about its own pods, in the pod ranges, and nothing else", async () => {
  const runtime = new Runtime();
  const objects = [
    serviceOf("far", { ...pod("far", "b2"), nodeName: "far-away" }),
    serviceOf("host", { ...pod("host", "node-b"), nodeName: "node-b" }),
    serviceOf("mine", pod("mine", "a1")),
    serviceOf("web", pod("web", "b1")),
  ];
  await using lab = await afterPowerFailure(objects, runtime, [ON_SITE]);
  assert.deepEqual(await lab.reached("a3", "web"), ["refused"]);
  assert.deepEqual(await lab.reached("a3", "host"), ["node-b"]);
  await until(() => concerns(lab), /Cannot ask node-b.*held back until it says/);

  const allAt = (host) => ({
    pods: Object.fromEntries(
      ["web", "mine", "far"].map((name) => [uidOf(name), { addresses: [address(host)] }]),
    ),
  });
  let asked;
  await using peer = fakePeer((uids) => (asked = uids, allAt("b2")));
  await reaches(lab, "web", ["b2"]);
  assert.deepEqual(asked, [uidOf("web")]);
  assert.deepEqual(await lab.reached("a3", "mine"), ["refused"]);

  for (const host of ["ext", "a2", "node-b"]) {
    peer.answer = () => allAt(host);
    await reaches(lab, "web", ["refused"]);
    peer.answer = () => allAt("b1");
    await reaches(lab, "web", ["b1"]);
  }
  assert.deepEqual(await lab.reached("a3", "far"), ["b2"]);

  for (
    const [answer, cause] of [
      [() => ({ ...allAt("b2"), node: "node-c" }), /another node answers/],
      [() => ({ pods: { [uidOf("web")]: { addresses: ["10.244.2.012"] } } }), /not a list of pods/],
      [() => new Response(" ".repeat(2e6)), /over 1 MiB/],
      [() => Response.redirect(`http://${address("b2")}:8080/`), /status 302/],
    ]
  ) {
    peer.answer = answer;
    await until(() => concerns(lab), cause);
    assert.deepEqual(await lab.reached("a3", "web"), ["b1"], "the last good answer stays");
  }
});

Deno.test("when only the peer reboots, its pods wait for it to confirm them", async () => {
  const [here, there] = [new Runtime(), new Runtime()];
  there.start("web", "b1");
  const objects = [shops("1", "1"), serviceOf("web", pod("web", "b1"))];
  await using lab = await startLab(objects, { api, flags: [ON_SITE, here.flag] });
  await lab.peer.start({ flags: [ON_SITE, there.flag] });
  await hasSaved(lab.peer, /default\/web-v6/, "node-b");
  await using uplink = uplinkOf(api);
  await uplink.cut([lab.agent]);
  await sleep(1500);
  await lab.unbroken("a3", "web", async () => {
    await lab.reboot("node-b");
    await until(() => concerns(lab), /Cannot ask node-b/);
  });
  {
    await using _off = await unplugged(lab, "node-b");
    await reaches(lab, "web", ["refused"]);
    there.losePower();
    there.start("stranger", "b1");
    await listenAs(lab, "stranger", "b1");
  }
  await until(() => concerns(lab), /refused/);
  assert.deepEqual(await lab.reached("a3", "web"), ["refused"], "it is up, and has not answered");
  await lab.peer.start({ flags: [ON_SITE, there.flag], wrapper: anotherBoot(lab) });
  await until(() => concerns(lab), /does not find running/);
  there.start("web", "b2");
  await reaches(lab, "web", ["b2"]);
});
