/** The distribution's libnftables, in this process. It compiles rules from their JSON. */
import { Mutex } from "../../async/mod.ts";
import { OperatorError } from "../../log/mod.ts";
import { trimHeap } from "../libc.ts";
import { netfilterDescriptors, NetlinkSocket, portIdOf } from "../netlink/socket.ts";
import { openLibrary } from "../shared_library.ts";
import { ThreadChoice } from "./thread_choice.ts";

const RUN = {
  name: "nft_run_cmd_from_buffer",
  parameters: ["pointer", "buffer"],
  result: "i32",
} as const;

const SYMBOLS = {
  nft_ctx_new: { parameters: ["u32"], result: "pointer" },
  nft_ctx_free: { parameters: ["pointer"], result: "void" },
  nft_ctx_output_set_flags: { parameters: ["pointer", "u32"], result: "void" },
  nft_ctx_set_dry_run: { parameters: ["pointer", "bool"], result: "void" },
  nft_ctx_buffer_output: { parameters: ["pointer"], result: "i32" },
  nft_ctx_buffer_error: { parameters: ["pointer"], result: "i32" },
  nft_ctx_get_output_buffer: { parameters: ["pointer"], result: "pointer" },
  nft_ctx_get_error_buffer: { parameters: ["pointer"], result: "pointer" },
  runHere: RUN,
  runAside: { ...RUN, nonblocking: true },
} as const satisfies Deno.ForeignLibraryInterface;

/** The output flag for JSON turns JSON input on too. */
const JSON_FLAG = 1 << 4;
/** It takes many times its input's size in heap, which the C library would keep. */
const LARGE_INPUT_BYTES = 256 * 1024;
const encoder = new TextEncoder();

type Library = Deno.DynamicLibrary<typeof SYMBOLS>;

/** The transaction was refused, and nothing of it applied. */
export class Refusal extends Error {
  /** The host ran out of something, which says nothing against the transaction. */
  get isShortage(): boolean {
    return /allocate memory|out of memory|buffer space|temporarily unavailable|open files|interrupted/i
      .test(this.message);
  }
}

export class Libnftables implements Disposable {
  readonly #library: Library;
  readonly #context: Deno.PointerValue;
  readonly #socket: number | undefined;
  /** A context does one thing at a time. */
  readonly #mutex = new Mutex();
  readonly #thread = new ThreadChoice();

  private constructor(library: Library) {
    this.#library = library;
    const others = netfilterDescriptors();
    this.#context = library.symbols.nft_ctx_new(0);
    this.#socket = netfilterDescriptors().find((fd) => !others.includes(fd));
    library.symbols.nft_ctx_output_set_flags(this.#context, JSON_FLAG);
    library.symbols.nft_ctx_buffer_output(this.#context);
    library.symbols.nft_ctx_buffer_error(this.#context);
  }

  static open(): Libnftables {
    let library: Library;
    try {
      library = openLibrary("libnftables.so.1", SYMBOLS);
    } catch (cause) {
      throw new OperatorError("Cannot load libnftables.so.1", {
        mend: "Install the package libnftables1 (Debian, Ubuntu, SUSE) or nftables (others)",
        cause,
      });
    }
    try {
      // Where it cannot open this socket, the library ends the whole process.
      new NetlinkSocket("netfilter")[Symbol.dispose]();
    } catch (cause) {
      library.close();
      throw new OperatorError("This kernel offers no netfilter netlink socket", {
        mend: "Load the nfnetlink module (CONFIG_NETFILTER_NETLINK), and allow AF_NETLINK",
        cause,
      });
    }
    return new Libnftables(library);
  }

  /** The sender that the kernel's notifications name for our own commits. */
  get portId(): number {
    if (this.#socket === undefined) throw new Error("libnftables has opened no netlink socket");
    return portIdOf(this.#socket);
  }

  /** All of the commands, atomically, or none. */
  async run(commands: readonly object[]): Promise<void> {
    await this.#call(commands, false);
  }

  /** As `run`, but the kernel then takes it all back. */
  async check(commands: readonly object[]): Promise<void> {
    await this.#call(commands, true);
  }

  /** The library has no call for this, but heads each listing with it. Needs NET_ADMIN. */
  async version(): Promise<string> {
    // To list even the names of tables, nft 1.0.6 would read every element.
    const listing = JSON.parse(await this.#call([{ list: { flowtables: {} } }], false));
    return listing.nftables[0].metainfo.version;
  }

  /** As `nft list ruleset` prints it. */
  listRuleset(): Promise<string> {
    const { symbols } = this.#library;
    return this.#mutex.run(async () => {
      symbols.nft_ctx_output_set_flags(this.#context, 0);
      const status = await symbols.runAside(this.#context, encoder.encode("list ruleset\0"));
      symbols.nft_ctx_output_set_flags(this.#context, JSON_FLAG);
      return this.#outcome(status);
    });
  }

  /** Call only once every transaction has settled. */
  [Symbol.dispose](): void {
    this.#library.symbols.nft_ctx_free(this.#context);
    this.#library.close();
  }

  #call(commands: readonly object[], dryRun: boolean): Promise<string> {
    const input = encoder.encode(`${JSON.stringify({ nftables: commands })}\0`);
    const { symbols } = this.#library;
    return this.#mutex.run(async () => {
      symbols.nft_ctx_set_dry_run(this.#context, dryRun);
      const aside = (): Promise<number> => symbols.runAside(this.#context, input);
      const here = (): number => symbols.runHere(this.#context, input);
      const status = await (dryRun ? aside() : this.#thread.run(input.length, here, aside));
      if (input.length > LARGE_INPUT_BYTES) trimHeap();
      return this.#outcome(status);
    });
  }

  #outcome(status: number): string {
    const { symbols } = this.#library;
    // Reading a buffer is also what empties it.
    const output = readText(symbols.nft_ctx_get_output_buffer(this.#context));
    const errors = readText(symbols.nft_ctx_get_error_buffer(this.#context));
    if (status !== 0) throw new Refusal(firstError(errors));
    return output;
  }
}

function readText(pointer: Deno.PointerValue): string {
  return pointer ? Deno.UnsafePointerView.getCString(pointer) : "";
}

/** The rest repeats it for each element, or quotes the whole input. */
function firstError(errors: string): string {
  const line = /Error: (.*)/.exec(errors)?.[1] ?? errors.trim().split("\n")[0];
  return line.slice(0, 300) || "libnftables failed without a message";
}
