/** Checks which capabilities this process has. */
import { OperatorError } from "../log/mod.ts";

// From linux/capability.h.
const CAP = { NET_ADMIN: 12n, NET_RAW: 13n, SYS_MODULE: 16n } as const;

export function hasCapability(name: keyof typeof CAP): boolean {
  const status = Deno.readTextFileSync("/proc/self/status");
  const effective = /^CapEff:\s*([0-9a-f]+)$/m.exec(status)?.[1] ?? "0";
  return (BigInt(`0x${effective}`) >> CAP[name] & 1n) === 1n;
}

export function requireNetAdmin(): void {
  if (hasCapability("NET_ADMIN")) return;
  throw new OperatorError("Cannot read or change nftables without CAP_NET_ADMIN", {
    fix: "Run as root; in a container or a unit, grant NET_ADMIN",
  });
}
