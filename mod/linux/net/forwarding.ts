/** Whether the host forwards, and whether that is edgeproxy's doing. */
import type { Family, Forwarding } from "../../../rules/model/mod.ts";
import { IPV4_FORWARDING, IPV6_FORWARDING, type KernelFiles, sysctlPath } from "../sysctl.ts";

export const FORWARDING = { ip: IPV4_FORWARDING, ip6: IPV6_FORWARDING } as const;

/**
 * The kernel forwards at any value but zero, so the value itself records that setup turned it on
 * for Services alone. Unlike a file or a rule, that lasts exactly as long as the setting does, and
 * any user or container can read it. A program that needs a router, such as Docker, writes 1.
 * Some hosts have 2, which once had a meaning of its own for IPv6.
 */
export const FOR_SERVICES = 3;

export function forwardingOf(files: KernelFiles, family: Family): Forwarding {
  const value = files.readNumber(sysctlPath(FORWARDING[family]));
  return value === FOR_SERVICES ? "services" : value ? "all" : "off";
}

/** An interface can be set to forward by itself, while the host's setting is off. */
export function anyInterfaceForwards(files: KernelFiles, family: Family): boolean {
  const [folder, setting] = family === "ip"
    ? ["/proc/sys/net/ipv4/conf", "forwarding"]
    : ["/proc/sys/net/ipv6/conf", "force_forwarding"];
  return files.list(folder).some((link) => files.readNumber(`${folder}/${link}/${setting}`));
}
