import { hasCapability } from "../kernel/capabilities.ts";
import { OperatorError } from "../log/mod.ts";

export function requireNetAdmin(): void {
  if (hasCapability("NET_ADMIN")) return;
  throw new OperatorError("Without CAP_NET_ADMIN, nftables can be neither read nor changed", {
    mend: "Run as root; in a container or a unit, grant NET_ADMIN",
  });
}
