/** Lists the third-party code in the program, for the release's licence file and its SBOM. */
import { createHash } from "node:crypto";
import { resolve } from "node:path";
import { OperatorError } from "../log/mod.ts";
import { BUNDLE_FLAGS, CONTROLLER_BUNDLE, VERSION } from "./program.ts";
import { writeInto } from "./release_files.ts";
import { DENO_VERSION } from "./runtime_flags.ts";
import { CHECKOUT, run } from "./tools.ts";

interface NpmPackage {
  readonly folder: string;
  readonly name: string;
  readonly version: string;
  readonly license?: string;
}

/** In Deno's cache a package's folder is npm/REGISTRY/NAME/VERSION. */
const PACKAGE_FOLDER = /^.*\/npm\/[^/]+\/(?:[^/]+\/)+?\d+\.\d+\.\d+[^/]*(?=\/)/;

/** The text is copied here because Deno's npm package has no licence file. */
const DENO_NOTICE = `Copyright 2018-2026 the Deno authors

Permission is hereby granted, free of charge, to any person obtaining a copy of this software and
associated documentation files (the "Software"), to deal in the Software without restriction,
including without limitation the rights to use, copy, modify, merge, publish, distribute,
sublicense, and/or sell copies of the Software, and to permit persons to whom the Software is
furnished to do so, subject to the following conditions:

The above copyright notice and this permission notice shall be included in all copies or
substantial portions of the Software.

THE SOFTWARE IS PROVIDED "AS IS", WITHOUT WARRANTY OF ANY KIND, EXPRESS OR IMPLIED, INCLUDING BUT
NOT LIMITED TO THE WARRANTIES OF MERCHANTABILITY, FITNESS FOR A PARTICULAR PURPOSE AND
NONINFRINGEMENT. IN NO EVENT SHALL THE AUTHORS OR COPYRIGHT HOLDERS BE LIABLE FOR ANY CLAIM, DAMAGES
OR OTHER LIABILITY, WHETHER IN AN ACTION OF CONTRACT, TORT OR OTHERWISE, ARISING FROM, OUT OF OR IN
CONNECTION WITH THE SOFTWARE OR THE USE OR OTHER DEALINGS IN THE SOFTWARE.

Deno contains V8 (BSD-3-Clause) and Rust crates under licences of their own. They are listed in
Cargo.lock at https://github.com/denoland/deno/tree/v${DENO_VERSION}`;

/** Finds the packages through a source map, which names only the files that the bundler kept. */
async function packageFoldersIn(scratch: string, input: readonly string[]): Promise<string[]> {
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
    ...await packageFoldersIn(scratch, [...BUNDLE_FLAGS, "main.ts"]),
    ...await packageFoldersIn(scratch, CONTROLLER_BUNDLE),
  ]);
  return [...folders].sort().map((folder) => {
    const { name, version, license } = JSON.parse(Deno.readTextFileSync(`${folder}/package.json`));
    return { folder, name, version, license };
  });
}

function section(title: string, text: string): string {
  return `${"=".repeat(80)}\n${title}\n\n${text.trim()}\n`;
}

async function packageSection({ folder, name, version, license }: NpmPackage): Promise<string> {
  const files = (await Array.fromAsync(Deno.readDir(folder)))
    .filter((entry) => entry.isFile && /^(licen[cs]e|copying|notice)/i.test(entry.name))
    .map((entry) => entry.name).sort();
  if (files.length === 0 && !license) {
    throw new OperatorError(`${name} states no licence`, { fix: "Remove or replace that package" });
  }
  const texts = await Promise.all(files.map((file) => Deno.readTextFile(`${folder}/${file}`)));
  return section(
    `${name} ${version} (${license ?? "see below"})`,
    texts.join("\n") || "The package names this licence but contains no copy of it.",
  );
}

export async function thirdPartyLicences(packages: readonly NpmPackage[]): Promise<string> {
  const sections = await Promise.all(packages.map(packageSection));
  return [section(`Deno ${DENO_VERSION} (MIT)`, DENO_NOTICE), ...sections.sort()].join("\n");
}

/**
 * npm cannot read deno.lock or tell what the bundler kept, so it is given a generated lock file.
 */
function packageLock(bundled: readonly Omit<NpmPackage, "folder">[]): Record<string, object> {
  const locked: Record<string, { integrity: string }> =
    JSON.parse(Deno.readTextFileSync(`${CHECKOUT}/deno.lock`)).npm;
  const dependencies: Record<string, string> = {};
  const packages: Record<string, object> = {
    "": { name: "edgeproxy", version: VERSION, license: "Apache-2.0", dependencies },
  };
  for (const { name, version, license } of bundled) {
    const id = `${name}@${version}`;
    const [, entry] = Object.entries(locked).find(([key]) => `${key}_`.startsWith(`${id}_`)) ?? [];
    // Use an alias, since two versions of one package may be bundled.
    const alias = name in dependencies ? `${name}-${version}` : name;
    dependencies[alias] = `npm:${id}`;
    packages[`node_modules/${alias}`] = { name, version, license, integrity: entry?.integrity };
  }
  return packages;
}

function uuidOf(text: string): string {
  return createHash("sha256").update(text).digest("hex")
    .replace(/^(.{8})(.{4}).(.{3}).(.{3})(.{12}).*/, "$1-$2-5$3-8$4-$5");
}

/** Returns a CycloneDX SBOM, written by `npm sbom`. */
export async function billOfMaterials(
  bundled: readonly NpmPackage[],
  scratch: string,
  time: Date,
): Promise<string> {
  // npm names the SBOM's subject after its folder.
  const folder = `${scratch}/sbom/edgeproxy`;
  const runtime = { name: "deno", version: DENO_VERSION, license: "MIT" };
  const packages = packageLock([runtime, ...bundled]);
  await writeInto(`${folder}/package.json`, JSON.stringify(packages[""]));
  await writeInto(
    `${folder}/package-lock.json`,
    JSON.stringify({ lockfileVersion: 3, packages }),
  );
  const bill = JSON.parse(
    await run(Deno.execPath(), [
      ...["run", "--allow-all", `--config=${CHECKOUT}/deno.json`, "npm", "sbom"],
      ...[`--prefix=${folder}`, "--package-lock-only", "--offline", "--logs-max=0"],
      ...["--sbom-format=cyclonedx", "--sbom-type=application"],
    ]),
  );
  // npm's timestamp and serial number would differ at each run, and a release must be reproducible.
  bill.metadata.timestamp = time.toISOString();
  bill.serialNumber = `urn:uuid:${uuidOf(JSON.stringify([bill.metadata, bill.components]))}`;
  return `${JSON.stringify(bill, null, 2)}\n`;
}
