/** The settings for the kernel, for health and metrics, and for the log. */
import { listenAddress } from "../network_types.ts";
import { boolean, integer, oneOf, period } from "../value_types.ts";
import { setting } from "./setting.ts";

export const KERNEL_SETTINGS = {
  conntrackMaxPerCore: setting({
    flag: "conntrack-max-per-core",
    field: "conntrack.maxPerCore",
    type: integer(),
    default: 32768,
    help: "Conntrack entries to allow for each CPU core. 0 keeps the kernel's limit, and " +
      "ignores --conntrack-min.",
  }),
  conntrackMin: setting({
    flag: "conntrack-min",
    field: "conntrack.min",
    type: integer(),
    default: 131072,
    help: "The minimum number of conntrack entries to allow.",
  }),
  conntrackTcpEstablished: setting({
    flag: "conntrack-tcp-timeout-established",
    field: "conntrack.tcpEstablishedTimeout",
    type: period,
    default: 86_400_000,
    help: "The conntrack timeout of an established TCP connection. 0 keeps the kernel's value.",
  }),
  conntrackTcpCloseWait: setting({
    flag: "conntrack-tcp-timeout-close-wait",
    field: "conntrack.tcpCloseWaitTimeout",
    type: period,
    default: 3_600_000,
    help: "The conntrack timeout of a TCP connection in CLOSE_WAIT. 0 keeps the kernel's value.",
  }),
  conntrackUdp: setting({
    flag: "conntrack-udp-timeout",
    field: "conntrack.udpTimeout",
    type: period,
    default: 0,
    help: "The conntrack timeout of an unreplied UDP flow. 0 keeps the kernel's value.",
  }),
  conntrackUdpStream: setting({
    flag: "conntrack-udp-timeout-stream",
    field: "conntrack.udpStreamTimeout",
    type: period,
    default: 0,
    help: "The conntrack timeout of an assured UDP flow. 0 keeps the kernel's value.",
  }),
  conntrackTcpBeLiberal: setting({
    flag: "conntrack-tcp-be-liberal",
    field: "conntrack.tcpBeLiberal",
    type: boolean,
    default: false,
    help: "Keep tracking TCP packets that fall outside the window.",
  }),
  oomScoreAdj: setting({
    flag: "oom-score-adj",
    field: "oomScoreAdj",
    type: integer(-1000, 1000),
    default: -999,
    help: "The agent's OOM score adjustment, set if it has CAP_SYS_RESOURCE.",
  }),
  skipVersionCheck: setting({
    flag: "skip-version-check",
    field: "edgeproxy.skipVersionCheck",
    type: boolean,
    default: false,
    help: "Accept a kernel whose version is below the minimum, such as a vendor's " +
      "kernel with backports.",
    everyday: true,
  }),
};

export const DEFAULT_HEALTH_PORT = 10256;

export const MONITORING_SETTINGS = {
  healthzBindAddress: setting({
    flag: "healthz-bind-address",
    field: "healthzBindAddress",
    type: listenAddress(DEFAULT_HEALTH_PORT),
    default: { hostname: "0.0.0.0", port: DEFAULT_HEALTH_PORT },
    help: "Where /healthz and /livez listen. An empty flag turns them off.",
    everyday: true,
  }),
  metricsBindAddress: setting({
    flag: "metrics-bind-address",
    field: "metricsBindAddress",
    type: listenAddress(10249),
    default: { hostname: "127.0.0.1", port: 10249 },
    help: "Where /metrics, /proxyMode and /configz listen. An empty flag turns them off.",
    everyday: true,
  }),
  healthzPort: setting({
    flag: "healthz-port",
    type: integer(0, 65535),
    default: DEFAULT_HEALTH_PORT,
    help: "Replaces the port of the health address. 0 turns that listener off.",
  }),
  metricsPort: setting({
    flag: "metrics-port",
    type: integer(0, 65535),
    default: 10249,
    help: "Replaces the port of the metrics address. 0 turns that listener off.",
  }),
  bindAddressHardFail: setting({
    flag: "bind-address-hard-fail",
    field: "bindAddressHardFail",
    type: boolean,
    default: false,
    help: "Exit if the health or metrics port cannot be opened.",
  }),
  serviceCounters: setting({
    flag: "service-counters",
    field: "edgeproxy.serviceCounters",
    type: boolean,
    default: false,
    help: "Count each Service's new connections, as metrics.",
    everyday: true,
  }),
};

export const LOG_SETTINGS = {
  loggingFormat: setting({
    flag: "logging-format",
    field: "logging.format",
    type: oneOf("FORMAT", "text", "json"),
    default: "text",
    help: "The log's format: text or json.",
    everyday: true,
  }),
  verbosity: setting({
    flag: "v",
    short: "v",
    field: "logging.verbosity",
    type: integer(),
    default: 0,
    help: "Verbosity: 3 logs each commit, and 5 its nftables transaction too.",
    everyday: true,
  }),
};
