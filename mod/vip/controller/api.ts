/** The controller's requests to the API server. */
import type { V1ConfigMap, V1Service, V1ServiceList } from "@kubernetes/client-node";
import type { PoolService } from "../../../rules/vip/pools/mod.ts";
import type { ApiRequest, Connection } from "../../kube/connection.ts";
import { BodyError, StatusError } from "../../kube/failure.ts";
import { JsonBody } from "../../kube/json.ts";
import { OperatorError } from "../../log/mod.ts";

export const SERVICES_PATH = "/api/v1/services";
const CONFIG_MAP = "edgeproxy-addresses";
const PAGE_SIZE = "500";
const [NOT_FOUND, CONFLICT] = [404, 409];

export class Api {
  readonly #configMaps: string;

  constructor(readonly connection: Connection, private readonly namespace: string) {
    this.#configMaps = `/api/v1/namespaces/${namespace}/configmaps`;
  }

  async listServices(): Promise<V1ServiceList> {
    const items: V1Service[] = [];
    for (let rest = "";;) {
      const path = `${SERVICES_PATH}?${new URLSearchParams({ limit: PAGE_SIZE, continue: rest })}`;
      const page = (await this.#call<V1ServiceList>({ what: "list services", path }))!;
      items.push(...page.items);
      rest = (page.metadata as { continue?: string }).continue ?? "";
      if (!rest) return { metadata: page.metadata, items };
    }
  }

  /** Reads from the API server, and not from the informer's cache. */
  readService(key: string): Promise<V1Service | undefined> {
    return this.#call({ what: `get the Service ${key}`, path: pathOf(key) }, NOT_FOUND);
  }

  /** Returns false if the Service has changed or gone since it was read. */
  async writeStatus({ key, version }: PoolService, addresses: readonly string[]): Promise<boolean> {
    const ingress = addresses.length ? addresses.map((ip) => ({ ip })) : null;
    const body = { metadata: { resourceVersion: version }, status: { loadBalancer: { ingress } } };
    const request = { what: `write the status of ${key}`, path: `${pathOf(key)}/status`, body };
    return Boolean(await this.#call({ ...request, method: "PATCH" }, NOT_FOUND, CONFLICT));
  }

  /** If the ConfigMap does not exist, returns an empty one with no resourceVersion. */
  async readAllocations(): Promise<V1ConfigMap> {
    const request = { what: `get ${this.#name}`, path: `${this.#configMaps}/${CONFIG_MAP}` };
    return await this.#call<V1ConfigMap>(request, NOT_FOUND) ?? { metadata: { name: CONFIG_MAP } };
  }

  /** Returns false if another controller has written the ConfigMap since it was read. */
  async writeAllocations(body: V1ConfigMap): Promise<boolean> {
    const path = this.#configMaps;
    const request: ApiRequest = body.metadata?.resourceVersion
      ? { what: `update ${this.#name}`, path: `${path}/${CONFIG_MAP}`, method: "PUT", body }
      : { what: `create ${this.#name}`, path, body };
    return Boolean(await this.#call(request, CONFLICT));
  }

  /** The ConfigMap, as messages name it. */
  get #name(): string {
    return `the ConfigMap ${this.namespace}/${CONFIG_MAP}`;
  }

  /** Returns undefined if the server answers with one of the `expected` status codes. */
  async #call<T>(request: ApiRequest, ...expected: number[]): Promise<T | undefined> {
    const answer = new JsonBody();
    try {
      await this.connection.request({ ...request, onBytes: (bytes) => answer.push(bytes) });
    } catch (error) {
      if (error instanceof StatusError && expected.includes(error.code)) return undefined;
      throw withControllerFix(error);
    }
    const { value } = answer;
    if (value instanceof Object && "metadata" in value) return value as T;
    throw new BodyError(`Cannot ${request.what}: the answer is not an API object`);
  }
}

/** Gives a 403 or a 404 the controller's fix, since the default fix is meant for the agent. */
export function withControllerFix(error: unknown): unknown {
  if (!(error instanceof StatusError) || error.code !== 403 && error.code !== NOT_FOUND) {
    return error;
  }
  const fix = "Apply the kustomize component controller, which has its roles and its ConfigMap, " +
    "in the namespace that --controller-namespace names";
  return new OperatorError(error.message, { fix });
}

function pathOf(key: string): string {
  const [namespace, name] = key.split("/").map(encodeURIComponent);
  return `/api/v1/namespaces/${namespace}/services/${name}`;
}
