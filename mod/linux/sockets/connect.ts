/** Opens a TCP connection with a timeout. */
import { deadline } from "../../async/mod.ts";

export interface Destination {
  readonly address: string;
  readonly port: number;
}

/** An attempt that times out or is stopped is aborted, which closes its socket at once. */
export async function connect(
  { address, port }: Destination,
  timeoutMs: number,
  stop: AbortSignal,
): Promise<Deno.TcpConn> {
  stop.throwIfAborted();
  const attempt = new AbortController();
  const abort = (): void => attempt.abort();
  using _deadline = deadline(timeoutMs, abort);
  stop.addEventListener("abort", abort);
  try {
    return await Deno.connect({ hostname: address, port, signal: attempt.signal });
  } finally {
    stop.removeEventListener("abort", abort);
  }
}
