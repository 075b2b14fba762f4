import { OperatorError } from "../log/mod.ts";
import type { NpmPackage } from "./bundled.ts";
import { DENO_VERSION } from "./runtime_flags.ts";

/** Deno's npm package has no licence file. */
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

function section(title: string, text: string): string {
  return `${"=".repeat(80)}\n${title}\n\n${text.trim()}\n`;
}

async function packageSection({ folder, name, version, license }: NpmPackage): Promise<string> {
  const files = (await Array.fromAsync(Deno.readDir(folder)))
    .filter((entry) => entry.isFile && /^(licen[cs]e|copying|notice)/i.test(entry.name))
    .map((entry) => entry.name).sort();
  if (files.length === 0 && !license) {
    throw new OperatorError(`${name} states no licence`, { fix: "Do without that package" });
  }
  const texts = await Promise.all(files.map((file) => Deno.readTextFile(`${folder}/${file}`)));
  return section(
    `${name} ${version} (${license ?? "see below"})`,
    texts.join("\n") || "The package names this licence and holds no copy of it.",
  );
}

export async function thirdPartyLicences(packages: readonly NpmPackage[]): Promise<string> {
  const sections = await Promise.all(packages.map(packageSection));
  return [section(`Deno ${DENO_VERSION} (MIT)`, DENO_NOTICE), ...sections.sort()].join("\n");
}
