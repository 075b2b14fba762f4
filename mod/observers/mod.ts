import { AffinitySweeper } from "./affinity.ts";
import { Announcements } from "./announcements.ts";
import { DeadKubeProxy } from "./dead_kube_proxy.ts";
import { FlowSweeper } from "./flows.ts";
import { HealthPorts } from "./health_ports.ts";
import { HostWatch } from "./host.ts";
import { Lease } from "./lease.ts";
import { MemoryRelease } from "./memory.ts";
import { CommitMetrics } from "./metrics.ts";
import type { Observed, Observer } from "./observer.ts";
import { Outages } from "./outages.ts";
import { ProblemLog } from "./problems.ts";
import { Relay } from "./relay.ts";
import { Resync } from "./resync.ts";
import { SavedStateRecorder } from "./saved_state.ts";
import { Supervision } from "./systemd.ts";
import { Upkeep } from "./upkeep.ts";

/**
 * Called in this order, so that swept flows come back to our rules and not to kube-proxy's, and
 * systemd hears of readiness once the ports are open.
 */
export const OBSERVERS: readonly (new (agent: Observed) => Observer)[] = [
  Lease,
  DeadKubeProxy,
  CommitMetrics,
  SavedStateRecorder,
  Outages,
  FlowSweeper,
  AffinitySweeper,
  HealthPorts,
  Relay,
  Announcements,
  ProblemLog,
  MemoryRelease,
  Upkeep,
  Resync,
  Supervision,
  HostWatch,
];
