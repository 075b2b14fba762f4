/** sd_notify(3). Without a service manager every call does nothing, and none ever rejects. */
import { sleep } from "../async/mod.ts";
import { describeError, escapeControls, log } from "../log/mod.ts";
import { checked, Errno, errno, lastError, libc } from "./libc.ts";
import { CLOEXEC, MSG_DONTWAIT } from "./sockets/options.ts";

const RETRY_MS = 200;

export class SystemdNotifier {
  /** How often to call `watchdog`; absent where the unit has none. */
  readonly watchdogIntervalMs?: number;
  readonly #path?: string;
  /** The latest of each kind, in order, since READY must not overtake RELOADING. */
  readonly #waiting = new Map<string, string>();
  #retrying?: Promise<void>;
  #isStopping = false;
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
    if (text === this.#lastStatus) return Promise.resolve();
    this.#lastStatus = text;
    return this.#send(`STATUS=${escapeControls(text.slice(0, 500))}`);
  }

  reloading(): Promise<void> {
    return this.#send("RELOADING=1");
  }

  /** Waits for no service manager that has stopped reading. */
  stopping(): Promise<void> {
    this.#isStopping = true;
    return this.#send("STOPPING=1");
  }

  watchdog(): Promise<void> {
    return this.#send("WATCHDOG=1");
  }

  async #send(message: string): Promise<void> {
    if (!this.#path) return;
    const [kind] = message.split("=", 1);
    this.#waiting.delete(kind);
    this.#waiting.set(kind, message);
    if (!this.#offerAll(this.#path)) await (this.#retrying ??= this.#retry(this.#path));
  }

  async #retry(path: string): Promise<void> {
    do await sleep(RETRY_MS); while (!this.#offerAll(path) && !this.#isStopping);
    this.#retrying = undefined;
  }

  /** Whether none is left waiting. */
  #offerAll(path: string): boolean {
    for (const [kind, message] of this.#waiting) {
      try {
        if (!offerDatagram(path, message)) return false;
      } catch (error) {
        if (!this.#hasWarned) log.warn("Cannot notify systemd", { error: describeError(error) });
        this.#hasWarned = true;
      }
      this.#waiting.delete(kind);
    }
    return true;
  }
}

/** Not by Deno's datagrams, which spin on a whole core while the receiver's queue is full. */

const AF_UNIX = 1;
const SOCK_DGRAM = 2;
const encoder = new TextEncoder();

/** Kept open, so that a shortage of descriptors cannot silence the watchdog. */
let socket: number | undefined;

/** False where the receiver has no room now. An abstract `path` starts with a NUL. */
export function offerDatagram(path: string, text: string): boolean {
  socket ??= checked(libc().socket(AF_UNIX, SOCK_DGRAM | CLOEXEC, 0), "Cannot open a socket");
  const [bytes, to] = [encoder.encode(text), Uint8Array.of(AF_UNIX, 0, ...encoder.encode(path))];
  const sent = libc().sendto(socket, bytes, BigInt(bytes.length), MSG_DONTWAIT, to, to.length);
  if (sent < 0 && errno() !== Errno.EAGAIN) throw lastError("Cannot send a datagram");
  return sent >= 0;
}
