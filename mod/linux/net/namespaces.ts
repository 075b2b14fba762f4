/** Finds and enters the network namespaces of this node's pods. Entering one needs SYS_ADMIN. */
import {
  attribute,
  attributes,
  hostUint32,
  hostUint32Bytes,
} from "../../../rules/netlink/message.ts";
import { attempt } from "../../async/mod.ts";
import { checked, cString, libc } from "../libc.ts";
import { NetlinkSocket } from "../netlink/socket.ts";
import { openLibrary } from "../shared_library.ts";
import { CLOEXEC, NONBLOCK } from "../sockets/options.ts";
import { KernelFiles } from "../sysctl.ts";
import { listAddresses } from "./addresses.ts";
import type { Link } from "./links.ts";

const SYMBOLS = {
  open: { parameters: ["buffer", "i32"], result: "i32" },
  setns: { parameters: ["i32", "i32"], result: "i32" },
} as const;
// From linux/sched.h, linux/rtnetlink.h and linux/net_namespace.h.
const CLONE_NEWNET = 0x40000000;
const RTM_GETNSID = 90;
const NETNSA = { NSID: 1, FD: 3 };

const OWN_NAMESPACE = "/proc/thread-self/ns/net";

export class PodNamespaces {
  readonly #library = openLibrary("libc.so.6", SYMBOLS);
  readonly #own = this.#open(OWN_NAMESPACE);
  /** An open descriptor for each namespace, by the id (nsid) that it has in this namespace. */
  #descriptors?: Map<number, number>;

  readonly mayEnter = this.#library.symbols.setns(this.#own, CLONE_NEWNET) === 0;

  /**
   * Returns a descriptor for the namespace that has `address`, among those at the other end of
   * `links`.
   */
  find(address: string, links: readonly Link[]): number | undefined {
    if (!this.mayEnter) return undefined;
    return links.map(({ peerNamespace = -1 }) =>
      (this.#descriptors ??= this.#list()).get(peerNamespace)
    )
      .find((fd) =>
        fd !== undefined && this.within(fd, listAddresses).some((each) => each.address === address)
      );
  }

  /** `action` must be synchronous. A socket that it creates stays in that namespace. */
  within<T>(namespace: number, action: () => T): T {
    const { setns } = this.#library.symbols;
    checked(setns(namespace, CLONE_NEWNET), "Cannot enter a pod's network namespace");
    try {
      return action();
    } finally {
      checked(setns(this.#own, CLONE_NEWNET), "Cannot leave a pod's network namespace");
    }
  }

  close(): void {
    for (const fd of [this.#own, ...this.#descriptors?.values() ?? []]) libc().close(fd);
    this.#library.close();
  }

  /** A container runtime either mounts a namespace in /run/netns, or just keeps a process in it. */
  #list(): Map<number, number> {
    const files = new KernelFiles();
    const paths = [
      ...files.list("/run/netns").map((name) => `/run/netns/${name}`),
      ...files.list("/proc").filter(Number).map((pid) => `/proc/${pid}/ns/net`),
    ];
    const byId = new Map<number, number>();
    const socket = new NetlinkSocket("route");
    try {
      for (const path of paths) {
        const fd = this.#open(path);
        if (fd < 0) continue;
        const id = attempt(() => idOf(fd, socket)) ?? -1;
        if (id < 0 || byId.has(id)) libc().close(fd);
        else byId.set(id, fd);
      }
    } finally {
      socket[Symbol.dispose]();
    }
    return byId;
  }

  #open(path: string): number {
    return this.#library.symbols.open(cString(path), CLOEXEC | NONBLOCK);
  }
}

/** Returns a negative number if the namespace has no id here, as when no link leads to it. */
function idOf(fd: number, socket: NetlinkSocket): number {
  const descriptor = attribute(NETNSA.FD, hostUint32Bytes(fd));
  const [{ body }] = socket.request(RTM_GETNSID, new Uint8Array(4), descriptor);
  return hostUint32(attributes(body, 4)[NETNSA.NSID]!) | 0;
}
