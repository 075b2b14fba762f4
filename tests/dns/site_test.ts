/** Names follow what the node knows of its site, through a power failure and a dead node. */
import assert from "node:assert/strict";
import { command } from "../diagnose/helpers.ts";
import {
  address,
  clusterIp,
  service,
  sharedApiServer,
  sleep,
  startLab,
  until,
} from "../lab/mod.ts";
import {
  hasSaved,
  ON_SITE,
  pod,
  Runtime,
  shops,
  startShop,
  unplugged,
  UNREADY,
  uplinkOf,
} from "../site/shop.ts";
import { anotherBoot } from "../state/reboot.ts";
import { alias, dig, dnsService, headless, ZONE } from "./harness.ts";

const api = await sharedApiServer();
const member = (name, host, conditions) => pod(name, host, { hostname: name, ...conditions });
const both = (...hosts) => hosts.map((host) => address(host)).join(", ");
const reverse = (host) => `${address(host).split(".").reverse().join(".")}.in-addr.arpa`;

Deno.test("after a power failure a member is answered where it is found, and nowhere before", async () => {
  await using lab = await startLab([
    service("web"),
    alias("old", `web.${ZONE}`),
    headless("db", [member("db-0", "a1"), member("db-1", "a2")]),
    dnsService([]),
  ], { api, start: false });
  const runtime = new Runtime();
  runtime.start("db-0", "a1");
  runtime.start("db-1", "a2");
  await lab.agent.start({ flags: [runtime.flag] });
  await hasSaved(lab.agent, /"hostname":"db-1"/);
  await using uplink = uplinkOf(api);
  await uplink.cut([]);
  await lab.reboot();
  runtime.losePower();
  await lab.agent.start({ flags: [runtime.flag], wrapper: anotherBoot(lab) });

  await until(() => dig(`old.${ZONE}`), clusterIp("web"));
  for (const name of ["db", "db-0.db", "db-1.db"]) {
    assert.equal(await dig(`${name}.${ZONE}`), "NXDOMAIN");
  }

  // A database may look up its own name before it listens.
  lab.stopEchoes("a2");
  runtime.start("db-0", "a2");
  await until(() => dig(`db-0.db.${ZONE}`), address("a2"));
  assert.equal(await dig(`db-1.db.${ZONE}`), "NXDOMAIN");
  assert.equal(await dig(reverse("a2"), "PTR"), `db-0.db.${ZONE}`);
  runtime.start("db-1", "a1");
  await until(() => dig(`db.${ZONE}`), address("a1"));
  lab.startEchoes("a2");
  await until(() => dig(`db.${ZONE}`), both("a1", "a2"));
  assert.equal(
    await dig(`_tcp._tcp.db.${ZONE}`, "SRV"),
    `8080 db-0.db.${ZONE}, 8080 db-1.db.${ZONE}`,
  );
  const { text } = await command(lab, ["explain", `db-0.db.${ZONE}`, "--connect"]);
  assert.match(text, /member db-0 of default\/db resolves to 10.244.1.12 \(db-0\)/);
});

Deno.test("a dead node's members are left out, even where unready ones are published", async () => {
  const members = [member("db-0", "a1"), member("db-1", "b1")];
  await using lab = await startShop([
    headless("db", members),
    headless("all", members, { publishNotReadyAddresses: true }),
    dnsService([]),
  ], { api });
  const answers =
    async () => [await dig(`db.${ZONE}`), await dig(`all.${ZONE}`), await dig(`db-1.db.${ZONE}`)];
  const whole = [both("a1", "b1"), both("a1", "b1"), address("b1")];
  await until(answers, whole);
  {
    await using _off = await unplugged(lab, "node-b");
    await until(answers, [address("a1"), address("a1"), "NXDOMAIN"]);
    assert.match(
      (await command(lab, ["explain", "db.default"])).text,
      /Left out: \S+ \(db-1\): node down/,
    );
  }
  await until(answers, whole, { withinMs: 40_000 });
});

Deno.test("a change to another site's member waits for the next write of the state", async () => {
  const members = (here, far) =>
    headless("db", [member("db-0", here), { host: far, nodeName: "far" }]);
  await using lab = await startLab([shops("1", "1"), members("a1", "10.9.0.1"), dnsService([])], {
    api,
    flags: [ON_SITE],
  });
  await hasSaved(lab.agent, /10\.9\.0\.1/);
  await lab.apply(members("a1", "10.9.0.2"));
  await until(() => dig(`db.${ZONE}`), /10\.9\.0\.2/);
  await sleep(2500);
  await hasSaved(lab.agent, /10\.9\.0\.1/);
  await lab.apply(members("a2", "10.9.0.2"));
  await hasSaved(lab.agent, /10\.9\.0\.2/);
});

Deno.test("members that were marked unready in an outage keep their names through the reconnection", async () => {
  await using lab = await startLab([headless("db", [member("db-0", "a1")]), dnsService([])], {
    api,
  });
  await until(() => dig(`db.${ZONE}`), address("a1"));
  await using uplink = uplinkOf(api);
  await uplink.cut([lab.agent]);
  await lab.apply(headless("db", [member("db-0", "a1", UNREADY)]));
  await uplink.restore([lab.agent]);
  await lab.settle();
  for (const name of ["db", "db-0.db"]) assert.equal(await dig(`${name}.${ZONE}`), address("a1"));
});
