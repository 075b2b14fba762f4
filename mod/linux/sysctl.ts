/** Reads and writes sysctls and the kernel's other files. */
import type { Family } from "../../rules/model/mod.ts";
import { attempt } from "../async/mod.ts";
import { readTextFile } from "../files/text_file.ts";

export const IPV4_FORWARDING = "net.ipv4.ip_forward";
export const IPV6_FORWARDING = "net.ipv6.conf.all.forwarding";

/** The files under /proc and /sys. Tests pass another `root`, which contains fakes of them. */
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

  /** Returns undefined if the file is missing or unreadable. */
  read(path: string): string | undefined {
    // `readTextFile` guards against endless and oversized files. The kernel's own files always end,
    // and its socket tables may be of any length, so they are read without that guard.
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

/** Swaps dots and slashes as sysctl(8) does, so that a VLAN interface's name keeps its dot. */
export function sysctlPath(name: string): string {
  return `/proc/sys/${name.replace(/[./]/g, (mark) => mark === "." ? "/" : ".")}`;
}

export function interfaceSysctl(protocol: "ipv4" | "ipv6", link: string, setting: string): string {
  return `net.${protocol}.conf.${link.replaceAll(".", "/")}.${setting}`;
}

export function bridgeFiltering(family: Family): string {
  return `net.bridge.bridge-nf-call-${family}tables`;
}
