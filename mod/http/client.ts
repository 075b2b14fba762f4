/** One accepted connection, and how long it may go on as it is. */

export type Ending = "idle" | "slow" | "crowded_out" | "refused";

export interface Phase {
  /** For this long, it keeps its place though a newcomer has none. */
  readonly safeMs: number;
  readonly limitMs: number;
  /** What it is counted as, at the limit. */
  readonly ending?: Ending;
}

export interface Closable {
  close(): void;
}

export class Client<Connection extends Closable = Deno.Conn> {
  phase?: Phase;
  since = performance.now();
  hasEnded = false;
  /** Wakes whoever attends to it, where that waits for something other than the connection. */
  onEnd?: () => void;
  #timer?: ReturnType<typeof setTimeout>;

  constructor(readonly connection: Connection, private readonly count: (why: Ending) => void) {}

  /** Cheap where the phase stays the same, and only its time starts again. */
  enter(phase: Phase): void {
    this.since = performance.now();
    if (phase === this.phase || this.hasEnded) return;
    this.phase = phase;
    this.#watch(phase);
  }

  end(why?: Ending): void {
    if (this.hasEnded) return;
    this.hasEnded = true;
    clearTimeout(this.#timer);
    this.connection.close();
    this.onEnd?.();
    if (why) this.count(why);
  }

  #watch(phase: Phase): void {
    clearTimeout(this.#timer);
    const leftMs = this.since + phase.limitMs - performance.now();
    if (leftMs > 0) this.#timer = setTimeout(() => this.#watch(phase), leftMs);
    else this.end(phase.ending);
  }
}
