/**
 * Root writes this file into a folder that the agent's unprivileged user owns, so nothing that is
 * already there is followed or written through.
 */

import { attempt } from "../../async/mod.ts";

export function isRecorded(path: string, name: string): boolean {
  const { isFile, size } = attempt(() => Deno.lstatSync(path)) ?? {};
  const fits = isFile === true && size === name.length + 1;
  return fits && attempt(() => Deno.readTextFileSync(path)) === `${name}\n`;
}

export function record(path: string, name: string): void {
  const draft = `${path}.${crypto.randomUUID()}`;
  // The agent must be able to read it, whatever mask setup was started with.
  const mask = Deno.umask(0o022);
  try {
    Deno.mkdirSync(path.slice(0, path.lastIndexOf("/")), { recursive: true });
    using file = Deno.openSync(draft, { write: true, createNew: true, mode: 0o644 });
    try {
      file.writeSync(new TextEncoder().encode(`${name}\n`));
      file.syncSync();
      Deno.renameSync(draft, path);
    } catch (error) {
      Deno.removeSync(draft);
      throw error;
    }
  } finally {
    Deno.umask(mask);
  }
}
