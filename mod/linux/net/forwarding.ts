/**
 * Reads whether the host forwards packets, and whether `setup` turned that on for Services alone.
 */
import type { Family, Forwarding } from "../../../rules/model/mod.ts";
import { IPV4_FORWARDING, IPV6_FORWARDING, type KernelFiles, sysctlPath } from "../sysctl.ts";

export const FORWARDING = { ip: IPV4_FORWARDING, ip6: IPV6_FORWARDING } as const;

/**
 * The value that `setup` writes when it turns forwarding on for Services alone. The kernel forwards
 * at any value but zero, so the value itself can serve as the record. Unlike a file or a rule, it
 * lasts exactly as long as the setting, and any user or container can read it. A program that needs
 * a router, such as Docker, overwrites it with 1. The value 2 is avoided because it once had a
 * special meaning for IPv6, and some hosts still set it.
 */
export const FOR_SERVICES = 3;

export function forwardingOf(files: KernelFiles, family: Family): Forwarding {
  const value = files.readNumber(sysctlPath(FORWARDING[family]));
  return value === FOR_SERVICES ? "services" : value ? "all" : "off";
}

/** Forwarding can be on for a single interface while the host-wide setting is off. */
export function anyInterfaceForwards(files: KernelFiles, family: Family): boolean {
  const [folder, setting] = family === "ip"
    ? ["/proc/sys/net/ipv4/conf", "forwarding"]
    : ["/proc/sys/net/ipv6/conf", "force_forwarding"];
  return files.list(folder).some((link) => files.readNumber(`${folder}/${link}/${setting}`));
}
