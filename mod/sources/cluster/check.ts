/** The read-only checks that `edgeproxy doctor` makes on the connection to the API server. */
import type { ClusterSettings } from "../../config/settings.ts";
import { Connection } from "../../kube/connection.ts";
import { readAccess } from "../../kube/credentials/access.ts";
import { Credentials, lifetimesOf, type Secrets } from "../../kube/credentials/credentials.ts";
import { chooseAddress } from "../../kube/dialer.ts";
import { BIND_ROLE, ConnectionError, RENEW_CREDENTIALS, silence } from "../../kube/failure.ts";
import { JsonBody } from "../../kube/json.ts";
import { TIMING } from "../../kube/timing.ts";
import { listAll } from "../../kube/watch/list.ts";
import { type Finding, isError } from "../../log/finding.ts";
import { describeError, OperatorError } from "../../log/mod.ts";
import { resourcesOf } from "./resources.ts";

/** This is long enough for a satellite link under load. */
const CONNECT_MS = 12_000;
const TIME_LIMIT_MS = 30_000;
const MAX_SKEW_MS = 60_000;

/** Checks that depend on a failed one are left out. */
export async function checkCluster(
  settings: ClusterSettings,
  nodeName: string,
  connectMs: number = CONNECT_MS,
): Promise<Finding[]> {
  let credentials: Credentials;
  try {
    credentials = new Credentials(readAccess(settings));
  } catch (error) {
    return [failed("kubeconfig", error)];
  }
  const connections = credentials.access.servers.map((url) =>
    new Connection(url, credentials, TIMING)
  );
  const closeAll = (): void =>
    connections.forEach((each) => each.close(silence(each.server, TIME_LIMIT_MS)));
  const timer = setTimeout(closeAll, TIME_LIMIT_MS);
  try {
    const secrets = await credentials.current(AbortSignal.timeout(connectMs));
    const reachability = await Promise.all(
      connections.map((each) => checkServer(each, credentials, connectMs)),
    );
    const working = connections.find((_, i) => !isError(reachability[i]));
    const skewMs = connections.find((each) => each.clockSkewMs !== undefined)?.clockSkewMs;
    const expired = checkExpiry(secrets, Date.now() + (skewMs ?? 0));
    return [
      ...reachability.filter(({ check }) => !expired || check !== "credentials"),
      ...expired ? [expired] : [],
      ...skewMs === undefined ? [] : [checkClock(skewMs)],
      ...working ? await checkAccount(working, nodeName, settings) : [],
    ];
  } catch (error) {
    return [failed("credentials", error)];
  } finally {
    clearTimeout(timer);
    closeAll();
  }
}

async function checkServer(
  connection: Connection,
  { access }: Credentials,
  connectMs: number,
): Promise<Finding> {
  const giveUp = (): void => connection.close(silence(connection.server, connectMs));
  const timer = setTimeout(giveUp, connectMs);
  try {
    await chooseAddress(connection, access);
    await connection.ping(connectMs);
    return { check: "api-server", status: "ok", message: `${connection.server} answers` };
  } catch (error) {
    const fault = error instanceof ConnectionError ? error.fault : "unreachable";
    const isRefused = fault === "refused" || fault === "credentials";
    return failed(isRefused ? "credentials" : "api-server", error);
  } finally {
    clearTimeout(timer);
  }
}

/** Expiry is checked locally: the server says only "Unauthorized", and may be unreachable. */
function checkExpiry(secrets: Secrets, now: number): Finding | undefined {
  const { client_certificate: certificate, token } = lifetimesOf(secrets);
  const [what, expires] = certificate
    ? ["client certificate", certificate.until]
    : ["token", token?.until];
  if (!expires || expires > now) return;
  const message = `The ${what} expired at ${new Date(expires).toISOString()}`;
  return { check: "credentials", status: "error", message, fix: RENEW_CREDENTIALS };
}

function checkClock(skewMs: number): Finding {
  if (Math.abs(skewMs) <= MAX_SKEW_MS) {
    return { check: "clock", status: "ok", message: "The clock agrees with the API server's" };
  }
  const seconds = Math.round(Math.abs(skewMs) / 1000);
  return {
    check: "clock",
    status: "error",
    message: `The clock is ${seconds} s ${skewMs > 0 ? "behind" : "ahead of"} the API server's`,
    fix: "Synchronise it, with `timedatectl set-ntp true` or chrony",
  };
}

function checkAccount(
  connection: Connection,
  nodeName: string,
  { siteLabel }: ClusterSettings,
): Promise<Finding[]> {
  return Promise.all([
    checkRbac(connection, siteLabel ? "" : nodeName).catch((error) => failed("rbac", error)),
    checkNode(connection, nodeName).catch((error) => failed("node", error)),
  ]);
}

/** With an empty `nodeName`, all Nodes must be readable. */
async function checkRbac(connection: Connection, nodeName: string): Promise<Finding> {
  const needs = resourcesOf(nodeName).flatMap(({ name, kind, optional }) => {
    const only = kind === "Node" ? nodeName : "";
    return ["list", "watch"].map((verb) => ({ verb, name, optional: !!optional, only }));
  });
  needs.push({ verb: "create", name: "events.events.k8s.io", optional: true, only: "" });
  const allowed = await Promise.all(needs.map((need) => isAllowed(connection, need)));
  const denied = needs.filter((_, i) => !allowed[i]);
  const named = denied.map(({ verb, name }) => `${verb} ${name}`).join(", ");
  if (denied.some(({ optional }) => !optional)) {
    return {
      check: "rbac",
      status: "error",
      message: `RBAC does not allow: ${named}`,
      fix: BIND_ROLE,
    };
  }
  const message = `RBAC allows all that is required${
    named && `, but denies the optional: ${named}`
  }`;
  return { check: "rbac", status: "ok", message };
}

async function isAllowed(
  connection: Connection,
  { verb, name, only }: { verb: string; name: string; only: string },
): Promise<boolean> {
  const [resource, ...group] = name.split(".");
  const answer = new JsonBody();
  await connection.request({
    what: "ask what RBAC allows",
    path: "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
    body: { spec: { resourceAttributes: { verb, resource, group: group.join("."), name: only } } },
    onBytes: (bytes) => answer.push(bytes),
  });
  return (answer.value as { status?: { allowed?: boolean } })?.status?.allowed === true;
}

async function checkNode(connection: Connection, nodeName: string): Promise<Finding> {
  const nodes = resourcesOf(nodeName).find(({ kind }) => kind === "Node")!;
  const { objects } = await listAll(connection, nodes, {});
  const name = JSON.stringify(nodeName);
  if (objects.length) return { check: "node", status: "ok", message: `The Node ${name} exists` };
  return {
    check: "node",
    status: "error",
    message: `The cluster has no Node named ${name}`,
    fix: "Set --hostname-override or $NODE_NAME to this node's name in `kubectl get nodes`",
  };
}

function failed(check: string, error: unknown): Finding {
  if (!(error instanceof OperatorError)) {
    return { check, status: "error", message: describeError(error) };
  }
  return { check, status: "error", message: error.message, fix: error.fix };
}
