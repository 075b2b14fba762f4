/** The npm packages that have code in the program. */
import { resolve } from "node:path";
import { OperatorError } from "../log/mod.ts";
import { BUNDLE_FLAGS, CONTROLLER_BUNDLE } from "./program.ts";
import { run } from "./tools.ts";

export interface NpmPackage {
  readonly folder: string;
  readonly name: string;
  readonly version: string;
  readonly license?: string;
}

/** In Deno's cache a package's folder is npm/REGISTRY/NAME/VERSION. */
const PACKAGE_FOLDER = /^.*\/npm\/[^/]+\/(?:[^/]+\/)+?\d+\.\d+\.\d+[^/]*(?=\/)/;

/** A source map names just the files that the bundler kept. */
async function foldersIn(scratch: string, input: readonly string[]): Promise<string[]> {
  const bundle = `${scratch}/mapped.js`;
  await run(Deno.execPath(), ["bundle", "--sourcemap=external", "--output", bundle, ...input]);
  const { sources } = JSON.parse(await Deno.readTextFile(`${bundle}.map`)) as { sources: string[] };
  const folders = sources.flatMap((source) => resolve(scratch, source).match(PACKAGE_FOLDER) ?? []);
  if (folders.length > 0) return folders;
  throw new OperatorError("Found no npm package in the bundle's source map", {
    fix: "Build from Deno's own cache, with no node_modules or vendor folder",
  });
}

export async function bundledPackages(scratch: string): Promise<NpmPackage[]> {
  const folders = new Set([
    ...await foldersIn(scratch, [...BUNDLE_FLAGS, "main.ts"]),
    ...await foldersIn(scratch, CONTROLLER_BUNDLE),
  ]);
  return [...folders].sort().map((folder) => {
    const { name, version, license } = JSON.parse(Deno.readTextFileSync(`${folder}/package.json`));
    return { folder, name, version, license };
  });
}
