/**
 * The file in which `handover-pods` lists the live sandboxes, for an agent that may not read the
 * CNI cache.
 */
import * as z from "zod/mini";
import { isUnicast, parseAddress } from "../../../rules/model/mod.ts";
import type { Sandbox } from "../../../rules/site/mod.ts";
import { attempt } from "../../async/mod.ts";
import { replaceForGroup } from "../../files/regular_file.ts";
import { readTextFile } from "../../files/text_file.ts";
import { fromJson, toJson } from "../../log/json.ts";
import { OperatorError } from "../../log/mod.ts";

export const ADDRESS = z.string()
  .check(z.refine((text) => parseAddress(text) === text && isUnicast(text)));

const COPY = z.union([
  z.object({
    directory: z.string(),
    boot: z.optional(z.string()),
    sandboxes: z.array(
      z.object({
        id: z.string(),
        uid: z.optional(z.string()),
        name: z.optional(z.string()),
        addresses: z.array(ADDRESS),
      }),
    ),
  }),
  z.object({ error: z.string(), fix: z.string() }),
]);

function parseCopy(path: string): z.infer<typeof COPY> | undefined {
  return COPY.safeParse(attempt(() => fromJson(readTextFile(path)))).data;
}

/** Returns the IDs of the sandboxes in the copy, if it was written during `boot`. */
export function idsInCopy(path: string, boot: string | undefined): string[] {
  const copy = parseCopy(path);
  return copy && "boot" in copy && copy.boot === boot ? copy.sandboxes.map(({ id }) => id) : [];
}

/** Throws an OperatorError, which may be the one that `handover-pods` got from the cache. */
export function readCopy(path: string, directory: string): Sandbox[] {
  const copy = parseCopy(path);
  if (copy && "error" in copy) throw new OperatorError(copy.error, { fix: copy.fix });
  if (copy?.directory === directory) return copy.sandboxes;
  throw new OperatorError(`There is no copy of ${directory} in ${path}`, {
    fix: "Run `systemctl reload edgeproxy`, which starts edgeproxy-pods.service",
  });
}

export function writeCopy(
  path: string,
  directory: string,
  content: readonly Sandbox[] | OperatorError,
  boot?: string,
): void {
  const copy = content instanceof OperatorError
    ? { error: content.message, fix: content.fix }
    : { directory, boot, sandboxes: content };
  const fix = "Give --pod-addresses-copy a path in a folder that exists and that you may write to";
  replaceForGroup(path, toJson(copy), fix);
}
