/** `edgeproxy cleanup`. Modules and sysctls that the pod network may rely on stay. */
import { FAMILIES } from "../../../rules/model/mod.ts";
import { TABLE } from "../../../rules/nft/mod.ts";
import { attempt } from "../../async/mod.ts";
import { labelledAddresses, removeLabel } from "../../kernel/address_labels.ts";
import { listLeases, removeLease } from "../../kernel/leases.ts";
import { OperatorError } from "../../log/mod.ts";
import { type Finding, reasonOf } from "../finding.ts";
import { endForwarding } from "./forwarding.ts";
import { removal, removeTables } from "./tables.ts";

export interface OwnFiles {
  readonly socket: string;
  /** They may be shared with other software, so only what `isOwn` accepts is removed. */
  readonly folders: readonly string[];
  isOwn(name: string): boolean;
}

export async function removeOwn(files: OwnFiles, dryRun = false): Promise<Finding[]> {
  if (await answers(files.socket)) {
    throw new OperatorError(`An agent answers on ${files.socket}, and would restore its rules`, {
      mend: "Stop it first. To remove kube-proxy's rules instead, add --kube-proxy",
    });
  }
  const { findings, filtered } = await endForwarding(dryRun);
  return [
    ...findings,
    // Before the rules, which keep the node's own ports off them.
    ...removeAnnounced(dryRun),
    ...await removeTables(TABLE, dryRun, FAMILIES.filter((each) => !filtered.includes(each))),
    ...[...new Set(files.folders)].flatMap((folder) => emptyFolder(folder, files.isOwn, dryRun)),
  ];
}

function removeAnnounced(dryRun: boolean): Finding[] {
  const leases = listLeases();
  if (!dryRun) {
    leases.forEach(removeLease);
    labelledAddresses().forEach(removeLabel);
  }
  return leases.map(({ address }) =>
    removal("announce", `the announced address ${address}`, dryRun)
  );
}

export async function answers(path: string): Promise<boolean> {
  const connection = await Deno.connect({ transport: "unix", path }).catch(() => undefined);
  connection?.close();
  return connection !== undefined;
}

function emptyFolder(folder: string, isOwn: OwnFiles["isOwn"], dryRun: boolean): Finding[] {
  const check = "files";
  try {
    const names = [...Deno.readDirSync(folder)].map(({ name }) => name).filter(isOwn).sort();
    if (!dryRun) {
      for (const name of names) Deno.removeSync(`${folder}/${name}`);
      if (/\/edgeproxy\/*$/.test(folder)) removeIfEmpty(folder);
    }
    return names.length ? [removal(check, `from ${folder}: ${names.join(", ")}`, dryRun)] : [];
  } catch (error) {
    if (error instanceof Deno.errors.NotFound) return [];
    const message = `Cannot remove edgeproxy's files from ${folder} (${reasonOf(error)})`;
    return [{ check, status: "error", message, mend: "Run as root, with that folder writable" }];
  }
}

function removeIfEmpty(folder: string): void {
  // It may hold someone else's files, or be a mount point.
  attempt(() => Deno.lstatSync(folder).isDirectory && Deno.removeSync(folder));
}
