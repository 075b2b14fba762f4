/**
 * kube-proxy's settings that have no effect here. Their values are still checked, and the log names
 * those that are set.
 */
import { cidr } from "../network_types.ts";
import {
  boolean,
  duration,
  integer,
  listOf,
  number,
  text,
  unchecked,
  type ValueType,
} from "../value_types.ts";
import type { Setting } from "./setting.ts";

type Row = [flag: string, field: string, type: ValueType<unknown>, byDefault: unknown];

function because(help: string, ...rows: Row[]): Setting[] {
  return rows.map(([flag, field, type, byDefault]) => ({
    flag: flag || undefined,
    field: field || undefined,
    type,
    default: byDefault,
    help,
  }));
}

export const IGNORED_SETTINGS: readonly Setting[] = [
  ...because(
    "IPVS is not used.",
    ["ipvs-exclude-cidrs", "ipvs.excludeCIDRs", listOf(cidr), []],
    ["ipvs-scheduler", "ipvs.scheduler", text("NAME"), ""],
    ["ipvs-strict-arp", "ipvs.strictARP", boolean, false],
    ["ipvs-tcp-timeout", "ipvs.tcpTimeout", duration, 0],
    ["ipvs-tcpfin-timeout", "ipvs.tcpFinTimeout", duration, 0],
    ["ipvs-udp-timeout", "ipvs.udpTimeout", duration, 0],
  ),
  ...because(
    "For Windows.",
    ["", "winkernel.networkName", text("NAME"), ""],
    ["", "winkernel.sourceVip", text("IP"), ""],
    ["", "winkernel.enableDSR", boolean, false],
    ["", "winkernel.rootHnsEndpointName", text("NAME"), ""],
    ["", "winkernel.forwardHealthCheckVip", boolean, false],
    ["", "windowsRunAsService", boolean, false],
  ),
  ...because(
    "The API client makes few requests, and chooses their encoding itself.",
    ["kube-api-burst", "clientConnection.burst", integer(), 10],
    ["kube-api-qps", "clientConnection.qps", number, 5],
    [
      "kube-api-content-type",
      "clientConnection.contentType",
      text("TYPE"),
      "application/vnd.kubernetes.protobuf",
    ],
    ["", "clientConnection.acceptContentTypes", text("TYPE"), ""],
  ),
  ...because(
    "The log is one stream with one level, and is written without delay.",
    ["log-flush-frequency", "logging.flushFrequency", unchecked("DURATION"), "5s"],
    ["log-json-info-buffer-size", "logging.options.json.infoBufferSize", text("SIZE"), "0"],
    ["log-json-split-stream", "logging.options.json.splitStream", boolean, false],
    ["log-text-info-buffer-size", "logging.options.text.infoBufferSize", text("SIZE"), "0"],
    ["log-text-split-stream", "logging.options.text.splitStream", boolean, false],
    ["vmodule", "logging.vmodule", unchecked("PATTERN=N,..."), ""],
  ),
  ...because("There is no Go profiler.", ["profiling", "enableProfiling", boolean, false]),
  ...because(
    "No metric is hidden.",
    ["show-hidden-metrics-for-version", "showHiddenMetricsForVersion", text("VERSION"), ""],
  ),
  ...because(
    "kube-proxy does not use it either.",
    ["boot-id-file", "", text("PATH,..."), ""],
    ["machine-id-file", "", text("PATH,..."), ""],
    ["proxy-port-range", "portRange", text("RANGE"), ""],
  ),
];
