import type { KubernetesObject } from "@kubernetes/client-node";
import type { ClusterObject } from "../../../rules/model/mod.ts";
import type { Connection } from "../connection.ts";
import { ACCEPT_PROTOBUF, PROTOBUF } from "../envelope.ts";
import {
  JsonListParser,
  type ListMetadata,
  type ListParser,
  ProtobufListParser,
} from "./list_parser.ts";
import { modelOf, pathOf, type Query, type Resource } from "./resource.ts";

export interface Listing {
  readonly objects: ClusterObject[];
  readonly version: string;
}

/** The whole collection, in as many pages as the server makes of it. */
export async function listAll(
  connection: Connection,
  resource: Resource,
  query: Query,
): Promise<Listing> {
  const objects: ClusterObject[] = [];
  let page = await listPage(connection, resource, query, objects);
  while (page.continue) {
    const next = { limit: query.limit, continue: page.continue };
    page = await listPage(connection, resource, next, objects);
  }
  return { objects, version: page.resourceVersion };
}

/** Adds to `objects`. */
export async function listPage(
  connection: Connection,
  resource: Resource,
  query: Query,
  objects: ClusterObject[] = [],
): Promise<ListMetadata> {
  const { message } = resource;
  const onItem = (item: KubernetesObject): void => {
    const object = modelOf(resource, item);
    if (object) objects.push(object);
  };
  let parser: ListParser = new JsonListParser(onItem);
  await connection.request({
    what: `list ${resource.name}`,
    path: pathOf(resource, query),
    accept: ACCEPT_PROTOBUF,
    onAccepted(type): void {
      if (type?.startsWith(PROTOBUF)) parser = new ProtobufListParser(message, onItem);
    },
    onBytes: (bytes) => parser.push(bytes),
  });
  return parser.end();
}
