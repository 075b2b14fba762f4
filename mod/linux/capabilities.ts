import { OperatorError } from "../log/mod.ts";

const BITS = { NET_ADMIN: 12n, NET_RAW: 13n, SYS_MODULE: 16n } as const;

export function hasCapability(name: keyof typeof BITS): boolean {
  const status = Deno.readTextFileSync("/proc/self/status");
  const effective = /^CapEff:\s*([0-9a-f]+)$/m.exec(status)?.[1] ?? "0";
  return (BigInt(`0x${effective}`) >> BITS[name] & 1n) === 1n;
}

export function requireNetAdmin(): void {
  if (hasCapability("NET_ADMIN")) return;
  throw new OperatorError("Without CAP_NET_ADMIN, nftables can be neither read nor changed", {
    fix: "Run as root; in a container or a unit, grant NET_ADMIN",
  });
}
