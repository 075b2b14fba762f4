/** The routes of the health port and of the metrics port. */
import type { ListenAddress, Settings } from "../config/settings.ts";
import { describeError, OperatorError } from "../log/mod.ts";
import type { KubeProxyMetrics } from "../metrics/kube_proxy.ts";
import { Binding, fixFor } from "./binding.ts";
import type { Health } from "./health.ts";
import { type Handler, jsonResponse, route, serveHttp, textResponse } from "./http.ts";
import type { HttpListenerName } from "./server.ts";
import { SharedAnswers } from "./shared_answers.ts";

export type ListenerSettings = Pick<
  Settings,
  "healthzAddress" | "metricsAddress" | "bindAddressHardFail" | "configz"
>;

/** `close` resolves once the ports are free again. */
export type Listeners = { close(): Promise<void> };

/** A port that cannot be opened is retried or, with `bindAddressHardFail`, is an OperatorError. */
export function startListeners(
  settings: ListenerSettings,
  health: Health,
  metrics: { readonly kubeProxy: KubeProxyMetrics; scrape(): Promise<string> },
  configz: () => Settings["configz"] = () => settings.configz,
  healthRoutes: Readonly<Record<string, Handler>> = {},
): Listeners {
  const check = (endpoint: "healthz" | "livez"): Response => {
    const { status, body } = health[endpoint]();
    metrics.kubeProxy.table[endpoint].add(1, String(status));
    return jsonResponse(JSON.stringify(body), status);
  };
  const bindings = [
    ...bind("health checks", "health", settings.healthzAddress, {
      "/healthz": () => check("healthz"),
      "/livez": () => check("livez"),
      ...healthRoutes,
    }),
    ...bind("metrics", "metrics", settings.metricsAddress, {
      "/metrics": shared(async () =>
        textResponse(await metrics.scrape(), 200, "text/plain; version=0.0.4")
      ),
      "/healthz": () => textResponse("ok"),
      "/proxyMode": () => textResponse("nftables"),
      "/configz": shared(() =>
        jsonResponse(JSON.stringify({ "kubeproxy.config.k8s.io": configz() }))
      ),
    }),
  ];
  const close = async (): Promise<void> => {
    await Promise.all(bindings.map((binding) => binding.close()));
  };

  const failed = settings.bindAddressHardFail && bindings.find(({ failure }) => failure);
  if (!failed) return { close };
  close();
  throw new OperatorError(`Cannot serve ${failed.description}: ${describeError(failed.failure)}`, {
    fix: fixFor(failed.failure),
    cause: failed.failure,
  });
}

function shared(answer: () => Response | Promise<Response>): Handler {
  const answers = new SharedAnswers(answer);
  return () => answers.ask("");
}

function bind(
  purpose: string,
  name: HttpListenerName,
  address: ListenAddress | undefined,
  handlers: Record<string, Handler>,
): Binding[] {
  return address
    ? [new Binding(purpose, address, (at) => serveHttp(at, route(handlers), name))]
    : [];
}
