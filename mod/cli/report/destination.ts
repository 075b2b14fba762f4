/** Where a report goes. It is opened first, so that a bad place is known at once. */
import { attempt } from "../../async/mod.ts";
import { configError, OperatorError } from "../../log/mod.ts";
import { reasonOf } from "../../setup/finding.ts";

export const STANDARD_OUTPUT = "-";
const ELSEWHERE = "Name a new file in a folder that you can write to, or - for standard output";

export function openDestination(
  path: string,
): (bytes: ReadableStream<Uint8Array>) => Promise<void> {
  if (path === STANDARD_OUTPUT) {
    if (!Deno.stdout.isTerminal()) {
      return (bytes) => bytes.pipeTo(Deno.stdout.writable, { preventClose: true });
    }
    throw configError(
      "Standard output is a terminal, which would garble the archive",
      "Redirect it to a file, and give kubectl exec no -t",
    );
  }
  const cannot = (error: unknown): OperatorError =>
    new OperatorError(`Cannot write ${path}: ${reasonOf(error)}`, { mend: ELSEWHERE });
  let file: Deno.FsFile;
  try {
    // O_EXCL also refuses a link, even one that leads nowhere.
    file = Deno.openSync(path, { write: true, createNew: true, mode: 0o600 });
  } catch (error) {
    throw cannot(error);
  }
  return (bytes) =>
    bytes.pipeTo(file.writable).catch((error) => {
      attempt(() => Deno.removeSync(path));
      throw cannot(error);
    });
}
