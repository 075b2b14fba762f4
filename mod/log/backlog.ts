/** Buffers log lines, so that a slow or stopped reader of the log never blocks the agent. */

/**
 * One commit may log megabytes before the event loop turns. A reader that keeps up must lose none
 * of it.
 */
const MOVING_BYTES = 8 << 20;
const STALLED_BYTES = 256 << 10;
const STALLED_AFTER_MS = 1000;
const BATCH_BYTES = 16 << 10;
const RETRY_MS = 100;

const encoder = new TextEncoder();

/** When the buffer is full the oldest lines go, since the last ones show why a program ended. */
export class Backlog {
  dropped = 0;
  #unreported = 0;
  /** The lines before `#first` have been taken. `shift` would copy a long array each time. */
  #lines: (Uint8Array | undefined)[] = [];
  #first = 0;
  #bytes = 0;
  #limit = MOVING_BYTES;
  #stallTimer?: ReturnType<typeof setTimeout>;
  #writing?: Promise<void>;

  constructor(
    /** It must write on another thread, since a file or a shared descriptor can always block. */
    private readonly output: { write(bytes: Uint8Array): Promise<number> },
    private readonly describeGap: (lines: number) => string,
  ) {}

  add(line: string): void {
    const bytes = encode(line);
    this.#lines.push(bytes);
    this.#bytes += bytes.length;
    this.#keepLast(this.#limit);
    this.#writing ??= this.#writeAll();
    this.#watchForStall();
  }

  /**
   * Call before an exit. It waits two seconds at most, and a slow reader gets only the last lines.
   */
  async flush(): Promise<void> {
    await this.#writtenOrStalled();
    this.#keepLast(BATCH_BYTES / 4);
    await this.#writtenOrStalled();
  }

  async #writtenOrStalled(): Promise<void> {
    const { promise, resolve } = Promise.withResolvers<void>();
    const timer = setTimeout(resolve, STALLED_AFTER_MS);
    await Promise.race([this.#writing, promise]);
    clearTimeout(timer);
  }

  #watchForStall(): void {
    if (this.#bytes <= STALLED_BYTES) return;
    const cut = (): void => this.#keepLast(this.#limit = STALLED_BYTES);
    // Wait in two halves. If it was this process that stalled, the finished write is noticed in
    // between.
    this.#stallTimer ??= setTimeout(() => {
      this.#stallTimer = setTimeout(cut, STALLED_AFTER_MS / 2);
    }, STALLED_AFTER_MS / 2);
  }

  #keepLast(bytes: number): void {
    while (this.#bytes > bytes && this.#first < this.#lines.length - 1) {
      this.#take();
      this.dropped++;
      this.#unreported++;
    }
  }

  #take(): Uint8Array {
    const line = this.#lines[this.#first]!;
    this.#lines[this.#first++] = undefined;
    this.#bytes -= line.length;
    if (this.#first * 2 >= this.#lines.length) {
      [this.#lines, this.#first] = [this.#lines.slice(this.#first), 0];
    }
    return line;
  }

  async #writeAll(): Promise<void> {
    while (this.#bytes) {
      const gap = this.#unreported;
      this.#unreported = 0;
      const batch: Uint8Array[] = [];
      const rest = Math.max(0, this.#bytes - BATCH_BYTES);
      while (this.#bytes > rest) batch.push(this.#take());
      try {
        await this.#write(joined(gap ? [encode(this.describeGap(gap)), ...batch] : batch));
      } catch {
        // A closed or full log must not stop the proxy.
        this.dropped += batch.length;
        this.#unreported += gap + batch.length;
      }
      clearTimeout(this.#stallTimer);
      [this.#stallTimer, this.#limit] = [undefined, MOVING_BYTES];
      this.#watchForStall();
    }
    this.#writing = undefined;
  }

  async #write(bytes: Uint8Array): Promise<void> {
    while (bytes.length) {
      try {
        bytes = bytes.subarray(await this.output.write(bytes));
      } catch (error) {
        // Another process has made the descriptor non-blocking.
        if ((error as { code?: string }).code !== "EAGAIN") throw error;
        await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
      }
    }
  }
}

function encode(line: string): Uint8Array {
  return encoder.encode(`${line}\n`);
}

function joined(lines: readonly Uint8Array[]): Uint8Array {
  if (lines.length === 1) return lines[0];
  const bytes = new Uint8Array(lines.reduce((sum, line) => sum + line.length, 0));
  lines.reduce((at, line) => (bytes.set(line, at), at + line.length), 0);
  return bytes;
}
