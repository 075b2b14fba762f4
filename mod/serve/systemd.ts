/// <reference lib="deno.unstable" />
/** sd_notify(3). Without a service manager every call does nothing, and none ever rejects. */
import { describeError, escapeControls, log } from "../log/mod.ts";

export class SystemdNotifier {
  /** How often to call `watchdog`; absent where the unit has none. */
  readonly watchdogIntervalMs?: number;
  readonly #path?: string;
  #lastSent = Promise.resolve();
  #lastStatus?: string;
  #hasWarned = false;

  constructor(env: Pick<Deno.Env, "get"> = Deno.env) {
    this.#path = env.get("NOTIFY_SOCKET")?.replace(/^@/, "\0");
    const microseconds = Number(env.get("WATCHDOG_USEC"));
    const isOurs = Number(env.get("WATCHDOG_PID") ?? Deno.pid) === Deno.pid;
    if (this.#path && isOurs && microseconds > 0) this.watchdogIntervalMs = microseconds / 1000 / 3;
  }

  /** Also ends a reload. */
  ready(): Promise<void> {
    return this.#send("READY=1");
  }

  status(text: string): Promise<void> {
    if (text === this.#lastStatus) return this.#lastSent;
    this.#lastStatus = text;
    return this.#send(`STATUS=${escapeControls(text.slice(0, 500))}`);
  }

  reloading(): Promise<void> {
    return this.#send("RELOADING=1");
  }

  stopping(): Promise<void> {
    return this.#send("STOPPING=1");
  }

  watchdog(): Promise<void> {
    return this.#send("WATCHDOG=1");
  }

  /** One after another, since READY must not overtake RELOADING. */
  #send(message: string): Promise<void> {
    const path = this.#path;
    if (!path) return this.#lastSent;
    return this.#lastSent = this.#lastSent.then(() => sendDatagram(path, message)).catch(
      (error) => {
        if (!this.#hasWarned) log.warn("Cannot notify systemd", { error: describeError(error) });
        this.#hasWarned = true;
      },
    );
  }
}

async function sendDatagram(path: string, message: string): Promise<void> {
  // Deno's types ask for a path of our own, but a sender needs none.
  const unbound = { transport: "unixpacket" } as Deno.UnixListenOptions & {
    transport: "unixpacket";
  };
  const socket = Deno.listenDatagram(unbound);
  try {
    await socket.send(new TextEncoder().encode(message), { transport: "unixpacket", path });
  } finally {
    socket.close();
  }
}
