import assert from "node:assert/strict";
import { SystemdNotifier } from "../../mod/linux/sd_notify.ts";
import { requireIsolation } from "../lab/mod.ts";
import { captureLog } from "../log/captured_log.ts";

requireIsolation();

const notifier = (env) => new SystemdNotifier(new Map(Object.entries(env)));

for (const path of ["/run/notify", "@notify"]) {
  Deno.test(`notifications reach ${path} in order, one line each`, async () => {
    const socket = Deno.listenDatagram({ transport: "unixpacket", path: path.replace("@", "\0") });
    const systemd = notifier({ NOTIFY_SOCKET: path });
    systemd.reloading();
    systemd.ready();
    systemd.status("a\nREADY=1");
    systemd.status("a\nREADY=1");
    systemd.watchdog();
    await systemd.stopping();
    const messages = [];
    while (messages.length < 5) {
      messages.push(new TextDecoder().decode((await socket.receive())[0]));
    }
    socket.close();
    assert.deepEqual(messages, [
      "RELOADING=1",
      "READY=1",
      "STATUS=a\\u000aREADY=1",
      "WATCHDOG=1",
      "STOPPING=1",
    ]);
  });
}

Deno.test("the watchdog is notified three times a period, if it watches this process", () => {
  const env = { NOTIFY_SOCKET: "/run/notify", WATCHDOG_USEC: "30000000" };
  assert.equal(notifier(env).watchdogIntervalMs, 10_000);
  assert.equal(notifier({ ...env, WATCHDOG_PID: `${Deno.pid}` }).watchdogIntervalMs, 10_000);
  assert.equal(notifier({ ...env, WATCHDOG_PID: `${Deno.pid + 1}` }).watchdogIntervalMs, undefined);
});

Deno.test("without a socket nothing is logged, and a dead socket gives one warning", async () => {
  const log = captureLog();
  await notifier({}).ready();
  assert.deepEqual(log, []);
  const systemd = notifier({ NOTIFY_SOCKET: "/run/nobody" });
  await systemd.ready();
  await systemd.watchdog();
  assert.deepEqual(log, ["Cannot notify systemd"]);
});

Deno.test("a service manager that stops reading gets the latest of each kind, and delays no stop", async () => {
  const socket = Deno.listenDatagram({ transport: "unixpacket", path: "/run/slow" });
  const systemd = notifier({ NOTIFY_SOCKET: "/run/slow" });
  const flood = () => Array.from({ length: 5000 }, (_, i) => systemd.status(`${i}`));
  flood();
  const ready = systemd.ready();
  const messages = [];
  while (messages.at(-1) !== "READY=1") {
    messages.push(new TextDecoder().decode((await socket.receive())[0]));
  }
  await ready;
  assert.equal(messages.at(-2), "STATUS=4999");
  assert.ok(messages.length < 1000, `${messages.length} were kept`);
  flood();
  await systemd.stopping();
  socket.close();
});
