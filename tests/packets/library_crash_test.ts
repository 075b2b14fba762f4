/** A libnftables that dies of another program's set, whichever version is installed. */
import assert from "node:assert/strict";
import { command } from "../inspect/helpers.ts";
import { matchesRender, service, startLab, until } from "../lab/mod.ts";
import { sourceCommand } from "../lab/agent.ts";
import { STICKY } from "./sticky.ts";

const OPTIONS = { command: sourceCommand("--preload", `${import.meta.dirname}/frail_library.ts`) };
const ADD_SET = "nft 'add table ip other; add set ip other deadly { type ipv4_addr; }'";

const concerns = async (lab) => (await lab.agent.run(["status"])).output.replace(/\s+/g, " ");

const children = ({ agent: { pid } }) => Deno.readTextFileSync(`/proc/${pid}/task/${pid}/children`);

async function startFrail(objects) {
  const lab = await startLab(objects, { start: false });
  await lab.agent.start(OPTIONS);
  await lab.sh("node-a", ADD_SET);
  return lab;
}

Deno.test("element changes go on, and one that needs the library waits with its cause", async () => {
  await using lab = await startFrail([
    service("web", { endpoints: ["a1"] }),
    service("db", { endpoints: ["b1"] }),
  ]);
  await lab.settle(service("web", { endpoints: ["a2"] }));
  assert.equal(await lab.connect("a3", "web"), "a2");
  await command(lab, ["status"]);

  await lab.settle(
    service("db", { endpoints: ["b2"], ...STICKY }),
    service("web", { endpoints: ["a1"] }),
  );
  assert.deepEqual([await lab.connect("a3", "web"), await lab.connect("a3", "db")], ["a1", "b1"]);
  assert.match(
    await concerns(lab),
    /libnftables crashed \(SIGSEGV\).* table "other"\. Upgrade .* 1 Service \(default\/db\) wait/,
  );
  await lab.settle(service("new", { endpoints: ["a2"] }));
  assert.deepEqual([await lab.connect("a3", "new"), await lab.agent.health()], ["a2", 200]);

  await lab.sh("node-a", "nft delete table ip other");
  await until(() => lab.connect("a3", "db"), "b2", { withinMs: 20_000 });
  await matchesRender(lab);
  await command(lab, ["status"]);
});

Deno.test("an agent that restarts on such a host takes over its rules, and repairs elements", async () => {
  await using lab = await startFrail([service("web", { endpoints: ["a1"] })]);
  await lab.agent.stop();
  await lab.apply(service("web", { endpoints: ["a2"] }));
  await lab.agent.start(OPTIONS);
  await until(() => lab.connect("a3", "web"), "a2");
  await lab.sh("node-a", "nft flush map ip edgeproxy address-0");
  await until(() => lab.connect("a3", "web"), "a2");
  await command(lab, ["status"]);
});

Deno.test("beside no sets but its own, the agent starts no child", async () => {
  await using lab = await startLab([service("web", { endpoints: ["a1"] })]);
  await lab.settle(service("web", { endpoints: ["a2"], ...STICKY }));
  assert.equal(children(lab), "");
  await matchesRender(lab);
});

Deno.test("beside sets that do it no harm, the library's child makes rules, and then ends", async () => {
  await using lab = await startLab([service("web", { endpoints: ["a1"] })]);
  await lab.sh("node-a", ADD_SET);
  await lab.settle(service("web", { endpoints: ["a2"], ...STICKY }));
  assert.notEqual(children(lab), "");
  await matchesRender(lab);
  await until(() => children(lab), "", { withinMs: 20_000 });
  assert.doesNotMatch(Deno.readTextFileSync(`/proc/${lab.agent.pid}/maps`), /libnftables/);
  assert.equal(await lab.agent.metric("edgeproxy_repairs_total"), 0);
});
