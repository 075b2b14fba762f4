import type { ClusterObject } from "../../../rules/model.ts";
import type { Connection } from "./connection.ts";
import { type ListMetadata, ListParser } from "./list_parser.ts";
import { modelOf, pathOf, type Query, type Resource } from "./resources.ts";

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
  const parser = new ListParser((item) => {
    const object = modelOf(resource, item);
    if (object) objects.push(object);
  });
  await connection.request({
    what: `list ${resource.name}`,
    path: pathOf(resource, query),
    onText: (text) => parser.push(text),
  });
  return parser.end();
}
