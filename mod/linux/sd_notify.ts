/**
 * Notifies systemd as sd_notify(3) does. Without a service manager the methods do nothing, and they
 * never reject.
 */
import { sleep } from "../async/mod.ts";
import { describeError, escapeControls, log } from "../log/mod.ts";
import { checked, Errno, errno, lastError, libc } from "./libc.ts";
import { CLOEXEC, MSG_DONTWAIT, SOCK_DGRAM } from "./sockets/options.ts";

const AF_UNIX = 1;
const RETRY_MS = 200;

const encoder = new TextEncoder();
/** The socket stays open, so that running out of descriptors cannot stop the watchdog messages. */
let socket: number | undefined;

export class SystemdNotifier {
  /** How often to call `watchdog`. It is absent if the unit has no watchdog. */
  readonly watchdogIntervalMs?: number;
  readonly #path?: string;
  /** The latest unsent message of each kind, in order, since READY must not overtake RELOADING. */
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

  /** Reports that the start, or a reload, has finished. */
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

  /**
   * Ends the retries too, so that a service manager that has stopped reading cannot delay a stop.
   */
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
    if (!this.#sendWaiting(this.#path)) await (this.#retrying ??= this.#retry(this.#path));
  }

  async #retry(path: string): Promise<void> {
    do await sleep(RETRY_MS); while (!this.#sendWaiting(path) && !this.#isStopping);
    this.#retrying = undefined;
  }

  /** Returns false if the receiver's queue filled up before every message was sent. */
  #sendWaiting(path: string): boolean {
    for (const [kind, message] of this.#waiting) {
      try {
        if (!trySend(path, message)) return false;
      } catch (error) {
        if (!this.#hasWarned) log.warn("Cannot notify systemd", { error: describeError(error) });
        this.#hasWarned = true;
      }
      this.#waiting.delete(kind);
    }
    return true;
  }
}

/**
 * Returns false if the receiver's queue is full. Deno's datagram sockets are not used because they
 * spin on a whole core in that case. An abstract `path` starts with a NUL.
 */
function trySend(path: string, text: string): boolean {
  socket ??= checked(libc().socket(AF_UNIX, SOCK_DGRAM | CLOEXEC, 0), "Cannot open a socket");
  const [bytes, to] = [encoder.encode(text), Uint8Array.of(AF_UNIX, 0, ...encoder.encode(path))];
  const sent = libc().sendto(socket, bytes, BigInt(bytes.length), MSG_DONTWAIT, to, to.length);
  if (sent < 0 && errno() !== Errno.EAGAIN) throw lastError("Cannot send a datagram");
  return sent >= 0;
}
