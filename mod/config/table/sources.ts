/** The settings for the source of Services, the node's identity, and the saved state. */
import { labelSelector } from "../label_types.ts";
import { address, serverUrl } from "../network_types.ts";
import { boolean, duration, listOf, text } from "../value_types.ts";
import { setting } from "./setting.ts";

export const SOURCE_SETTINGS = {
  config: setting({
    flag: "config",
    type: text("PATH"),
    default: "",
    help:
      "A KubeProxyConfiguration in YAML or JSON. The agent and the controller reload it when it changes.",
    everyday: true,
  }),
  kubeconfig: setting({
    flag: "kubeconfig",
    field: "clientConnection.kubeconfig",
    type: text("PATH"),
    default: "",
    defaultText: "the pod's service account",
    isPath: true,
    needsCluster: true,
    help: "The cluster's address and credentials.",
    everyday: true,
  }),
  master: setting({
    flag: "master",
    type: serverUrl,
    default: "",
    needsCluster: true,
    help: "The API server, in place of the one that the credentials name.",
  }),
  apiServers: setting({
    flag: "api-servers",
    field: "edgeproxy.apiServers",
    type: listOf(serverUrl),
    default: [],
    needsCluster: true,
    help: "Several URLs of the API server, for failover.",
    everyday: true,
  }),
  configSyncPeriod: setting({
    flag: "config-sync-period",
    field: "configSyncPeriod",
    type: duration,
    default: 900_000,
    zeroIsDefault: true,
    help: "After a reconnection the cluster is listed again, in case it was restored from a " +
      "backup. This is the minimum time between two such lists.",
  }),
  meteredUplink: setting({
    flag: "metered-uplink",
    field: "edgeproxy.meteredUplink",
    type: boolean,
    default: false,
    help:
      "Send fewer bytes while idle. A dead uplink is then usually noticed within 45 s instead of 13 s.",
  }),
  serviceSelector: setting({
    flag: "service-selector",
    field: "edgeproxy.serviceSelector",
    type: labelSelector,
    default: "",
    needsCluster: true,
    help: "Watch only the Services and EndpointSlices that have these labels.",
    everyday: true,
  }),
  manifests: setting({
    flag: "manifests",
    field: "edgeproxy.manifests",
    type: text("PATH"),
    default: "",
    isPath: true,
    help: "Run with no cluster, from a file or folder of Services and EndpointSlices.",
    everyday: true,
  }),
  hostnameOverride: setting({
    flag: "hostname-override",
    field: "hostnameOverride",
    type: text("NAME"),
    default: "",
    defaultText: "$NODE_NAME, the name that setup recorded, or the hostname",
    help: "The name of this machine's Node.",
    everyday: true,
  }),
  bindAddress: setting({
    flag: "bind-address",
    field: "bindAddress",
    type: address,
    default: "0.0.0.0",
    help: "Replaces the Node's primary address in its family. Nothing listens on it.",
  }),
};

export const STATE_SETTINGS = {
  stateDir: setting({
    flag: "state-dir",
    field: "edgeproxy.stateDir",
    type: text("PATH"),
    default: "",
    defaultText: "$STATE_DIRECTORY, else /var/lib/edgeproxy",
    isPath: true,
    help:
      "Where the last committed state is saved, so that the agent can start while the cluster is unreachable.",
    everyday: true,
  }),
  stateMaxAge: setting({
    flag: "state-max-age",
    field: "edgeproxy.stateMaxAge",
    type: duration,
    default: 0,
    help: "Saved state older than this is not used. 0 means no limit.",
    everyday: true,
  }),
};
