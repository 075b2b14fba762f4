/** Addresses and routes in the manner of `ip`, which the node may not have. */
import { FAMILIES } from "../../../rules/model/mod.ts";
import { listAddresses } from "../../linux/net/addresses.ts";
import { listLinks } from "../../linux/net/links.ts";
import { listRoutes } from "../../linux/net/routes.ts";

const TABLES: Record<number, string> = { 254: "main", 255: "local" };

export function addressesText(): string {
  const [links, addresses] = [listLinks(), Map.groupBy(listAddresses(), ({ index }) => index)];
  return links.flatMap(({ index, name, kind, up, running, mac, master }) => [
    line(`${index}: ${name} ${running ? "up" : up ? "no-carrier" : "down"}`, {
      type: kind,
      ether: mac,
      master: links.find((each) => each.index === master)?.name,
    }),
    ...(addresses.get(index) ?? []).map(({ address, prefixLength, isVip }) =>
      `    ${address}/${prefixLength}${isVip ? " announced" : ""}\n`
    ),
  ]).join("");
}

export function routesText(): string {
  const names = new Map<number | undefined, string>(
    listLinks().map(({ index, name }) => [index, name]),
  );
  return FAMILIES.flatMap((family) => listRoutes(family)).map((route) =>
    line(`${route.type === "unicast" ? "" : `${route.type} `}${route.cidr}`, {
      via: route.isMultipath ? "several" : route.gateway,
      dev: names.get(route.index),
      table: TABLES[route.table] ?? route.table,
      src: route.source,
      metric: route.metric,
    })
  ).join("");
}

function line(start: string, fields: Record<string, string | number | undefined>): string {
  const given = Object.entries(fields).filter(([, value]) => value);
  return `${[start, ...given.flat()].join(" ")}\n`;
}
