/** Helpers that list, copy and checksum the files of a release. */
import { createHash } from "node:crypto";
import { dirname } from "node:path";

/** Returns sorted paths relative to `root`, without hidden files. */
export function filesUnder(root: string, folder = ""): string[] {
  return [...Deno.readDirSync(`${root}/${folder}`)]
    .filter(({ name }) => !name.startsWith("."))
    .flatMap(({ name, isDirectory }) =>
      isDirectory ? filesUnder(root, `${folder}${name}/`) : `${folder}${name}`
    )
    .sort();
}

/** Returns the checksums in the format of sha256sum. */
export async function checksums(folder: string, files: readonly string[]): Promise<string> {
  let lines = "";
  for (const file of files) {
    const hash = createHash("sha256").update(await Deno.readFile(`${folder}/${file}`));
    lines += `${hash.digest("hex")}  ${file}\n`;
  }
  return lines;
}

export async function copyInto(path: string, source: string): Promise<void> {
  await Deno.mkdir(dirname(path), { recursive: true });
  await Deno.copyFile(source, path);
}

export async function writeInto(path: string, text: string, mode = 0o644): Promise<void> {
  await Deno.mkdir(dirname(path), { recursive: true });
  await Deno.writeTextFile(path, text, { mode });
}
