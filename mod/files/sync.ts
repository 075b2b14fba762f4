/** Puts a file on the disk or, of a folder, the names in it. */
export async function syncPath(path: string): Promise<void> {
  const file = await Deno.open(path);
  await file.sync().finally(() => file.close());
}
