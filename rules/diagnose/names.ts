/** Finds a Service by any of its names: `default/web`, `web`, or a cluster DNS name. */
import { compareText, type Port, type Protocol, type Service } from "../model/mod.ts";
import type { Ruleset } from "../nft/mod.ts";
import { listed, type NoAnswer } from "./words.ts";

const DNS_ALONE = "so no rule applies. edgeproxy explain says what the name resolves to";

/**
 * Accepts `namespace/name`, a name in any namespace, or a DNS name. With no name, it returns every
 * Service.
 */
export function servicesNamed(
  { state }: Ruleset,
  name?: string,
  among: "services" | "dnsOnlyServices" = "services",
): Service[] {
  const matching = (wanted?: string): Service[] =>
    [...state[among].values()]
      .filter(({ key }) => wanted === undefined || key === wanted || key.endsWith(`/${wanted}`))
      .sort((a, b) => compareText(a.key, b.key));
  // Try the name as written before reading it as a DNS name, since a manifest may put dots in a
  // name.
  const found = matching(name);
  return found.length || name === undefined ? found : matching(keyOf(name) ?? name);
}

/** Reads `db-0.db.shop`, with or without `.svc` and a domain. Returns nothing for another name. */
export function memberNamed(
  { state }: Ruleset,
  name: string,
): { service?: Service; hostname?: string } {
  const [hostname, service, namespace, zone = "svc"] = labelsOf(name);
  return zone === "svc" ? { service: state.anyService(`${namespace}/${service}`), hostname } : {};
}

/** Given `ruleset`, the fix also lists the Services of that name in other namespaces. */
export function noSuchService(name: string, ruleset?: Ruleset): NoAnswer {
  const key = keyOf(name);
  if (key === undefined) return notAServiceName(name, ruleset);
  const [dnsOnly] = ruleset ? servicesNamed(ruleset, name, "dnsOnlyServices") : [];
  if (dnsOnly) {
    const kind = dnsOnly.headless ? "a headless" : "an ExternalName";
    return { error: `${dnsOnly.key} is ${kind} Service`, fix: `Only DNS serves it, ${DNS_ALONE}` };
  }
  const namesakes = ruleset && servicesNamed(ruleset, key.slice(key.indexOf("/") + 1));
  return {
    error: `This node knows no Service ${key}`,
    fix: (namesakes?.length ? `It knows ${listed(namesakes.map(({ key }) => key))}. ` : "") +
      "See edgeproxy services. One with a service-proxy-name label is left to another proxy",
  };
}

function labelsOf(name: string): string[] {
  return name.toLowerCase().replace(/\.$/, "").split(".");
}

/** Any cluster domain is accepted, since only the kubelet knows the real one. */
function keyOf(name: string): string | undefined {
  if (name.includes("/")) return name.toLowerCase();
  const labels = labelsOf(name);
  const [service, namespace, zone = "svc"] = labels;
  if (labels.length === 1) return service;
  return zone === "svc" && !labels.includes("") ? `${namespace}/${service}` : undefined;
}

function notAServiceName(name: string, ruleset?: Ruleset): NoAnswer {
  const [, service, namespace, zone] = labelsOf(name);
  if (zone === "svc" && ruleset && !memberNamed(ruleset, name).service) {
    return noSuchService(`${namespace}/${service}`, ruleset);
  }
  return zone === "svc"
    ? {
      error: `${name} names one pod of ${namespace}/${service}, and not a Service`,
      fix: `Clients connect to its own address, ${DNS_ALONE}`,
    }
    : {
      error: `${name} is not the name of a Service`,
      fix: "Give NAME.NAMESPACE, or NAME.NAMESPACE.svc with any domain. Otherwise resolve the " +
        "name, and give explain the address and port",
    };
}

/** Finds a port by its name. With no name, it takes the first of that protocol, or else the first. */
export function choosePort(
  ports: readonly Port[],
  given: number | string | undefined,
  asked: Protocol | undefined,
): Port | undefined {
  if (typeof given === "string") {
    return ports.find(({ name }) => name === given || name === given.toLowerCase());
  }
  return ports.find(({ protocol }) => protocol === (asked ?? "tcp")) ?? ports[0];
}
