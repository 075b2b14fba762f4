import type { Family } from "../../rules/model/mod.ts";
import { attempt } from "../async/mod.ts";
import { readTextFile } from "../files/text_file.ts";

export const IPV4_FORWARDING = "net.ipv4.ip_forward";
export const IPV6_FORWARDING = "net.ipv6.conf.all.forwarding";

/** The kernel's files under /proc and /sys. Another root stands in for them in tests. */
export class KernelFiles {
  readonly #root: string;

  constructor(root = "") {
    this.#root = root.replace(/\/+$/, "");
  }

  locate(path: string): string {
    return this.#root + path;
  }

  exists(path: string): boolean {
    return attempt(() => Deno.statSync(this.locate(path))) !== undefined;
  }

  /** Undefined for what is missing or unreadable. */
  read(path: string): string | undefined {
    // The kernel's own files always end, and its tables of sockets may be of any length.
    const readText = /^\/(?:proc|sys)\//.test(path) ? Deno.readTextFileSync : readTextFile;
    return attempt(() => readText(this.locate(path)).trim());
  }

  readNumber(path: string): number | undefined {
    const value = Number.parseInt(this.read(path) ?? "");
    return Number.isNaN(value) ? undefined : value;
  }

  list(path: string): string[] {
    const entries = attempt(() => [...Deno.readDirSync(this.locate(path))]) ?? [];
    return entries.map(({ name }) => name).sort();
  }

  write(path: string, value: number): void {
    Deno.writeTextFileSync(this.locate(path), `${value}\n`, { create: false });
  }
}

/** As in sysctl(8), dots and slashes swap, which keeps the dot in a VLAN's name. */
export function sysctlPath(name: string): string {
  return `/proc/sys/${name.replace(/[./]/g, (mark) => mark === "." ? "/" : ".")}`;
}

export function interfaceSysctl(protocol: "ipv4" | "ipv6", link: string, setting: string): string {
  return `net.${protocol}.conf.${link.replaceAll(".", "/")}.${setting}`;
}

export function bridgeFiltering(family: Family): string {
  return `net.bridge.bridge-nf-call-${family}tables`;
}
