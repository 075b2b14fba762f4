/** The network namespaces of this node's pods. Entering one takes SYS_ADMIN. */
import {
  attribute,
  attributes,
  hostUint32,
  hostUint32Bytes,
} from "../../../rules/netlink/message.ts";
import { attempt } from "../../async/mod.ts";
import { checked, libc } from "../libc.ts";
import { NetlinkSocket } from "../netlink/socket.ts";
import { openLibrary } from "../shared_library.ts";
import { CLOEXEC } from "../sockets/options.ts";
import { KernelFiles } from "../sysctl.ts";
import { listAddresses } from "./addresses.ts";
import type { Link } from "./links.ts";

const SYMBOLS = {
  open: { parameters: ["buffer", "i32"], result: "i32" },
  setns: { parameters: ["i32", "i32"], result: "i32" },
} as const;
const CLONE_NEWNET = 0x40000000;
const NONBLOCK = 0x800;
// From linux/rtnetlink.h and linux/net_namespace.h.
const GET_ID = 90;
const IdAttr = { ID: 1, DESCRIPTOR: 3 };
const OWN = "/proc/thread-self/ns/net";

export class PodNamespaces {
  readonly #library = openLibrary("libc.so.6", SYMBOLS);
  readonly #home = this.#open(OWN);
  /** Descriptors, by the ids that this namespace knows them by. */
  #held?: Map<number, number>;

  readonly mayEnter = this.#library.symbols.setns(this.#home, CLONE_NEWNET) === 0;

  /** The descriptor of the one at the far end of one of `links` that has `address`. */
  find(address: string, links: readonly Link[]): number | undefined {
    if (!this.mayEnter) return undefined;
    return links.map(({ peerNamespace = -1 }) => (this.#held ??= this.#list()).get(peerNamespace))
      .find((fd) =>
        fd !== undefined && this.within(fd, listAddresses).some((each) => each.address === address)
      );
  }

  /** `action` must not wait. A socket that it makes stays in that namespace. */
  within<T>(namespace: number, action: () => T): T {
    const { setns } = this.#library.symbols;
    checked(setns(namespace, CLONE_NEWNET), "Cannot enter a pod's network");
    try {
      return action();
    } finally {
      checked(setns(this.#home, CLONE_NEWNET), "Cannot leave a pod's network");
    }
  }

  close(): void {
    for (const fd of [this.#home, ...this.#held?.values() ?? []]) libc().close(fd);
    this.#library.close();
  }

  /** Runtimes mount them in /run/netns, or keep only a process in each. */
  #list(): Map<number, number> {
    const files = new KernelFiles();
    const paths = [
      ...files.list("/run/netns").map((name) => `/run/netns/${name}`),
      ...files.list("/proc").filter(Number).map((pid) => `/proc/${pid}/ns/net`),
    ];
    const held = new Map<number, number>();
    const socket = new NetlinkSocket("route");
    try {
      for (const path of paths) {
        const fd = this.#open(path);
        if (fd < 0) continue;
        const id = attempt(() => idOf(fd, socket)) ?? -1;
        if (id < 0 || held.has(id)) libc().close(fd);
        else held.set(id, fd);
      }
    } finally {
      socket[Symbol.dispose]();
    }
    return held;
  }

  #open(path: string): number {
    return this.#library.symbols.open(new TextEncoder().encode(`${path}\0`), CLOEXEC | NONBLOCK);
  }
}

/** Negative where no link leads there. */
function idOf(fd: number, socket: NetlinkSocket): number {
  const descriptor = attribute(IdAttr.DESCRIPTOR, hostUint32Bytes(fd));
  const [{ body }] = socket.request(GET_ID, new Uint8Array(4), descriptor);
  return hostUint32(attributes(body, 4)[IdAttr.ID]!) | 0;
}
